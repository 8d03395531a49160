"""`arm eval`, from this folder: `python eval/evaluate.py --model M --tasks T`."""

import sys

from arm.cli import main

if __name__ == "__main__":
    main(["eval", *sys.argv[1:]])
