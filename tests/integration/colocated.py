"""RL on colocated vLLM, in a process of its own: `colocated.py ARGUMENTS-OF-ARM-RUN`."""

import sys

import torch
import vllm._custom_ops

from arm.cli import main
from arm.run import launcher

if __name__ == "__main__":
    if not torch.cuda.is_available():
        vllm._custom_ops._supports_onednn = (
            False  # it packs the weights, which cannot then be synced
        )
        launcher.needs_own_process = lambda *_: False
    main(["run", *sys.argv[1:]])
