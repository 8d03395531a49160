"""`arm prepare`, from this folder: `python data_prep/prepare.py aqua-rat`."""

import sys

from arm.cli import main

if __name__ == "__main__":
    main(["prepare", *sys.argv[1:]])
