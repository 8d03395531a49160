"""Joining the other ranks, and leaving them."""

import atexit
from functools import cache

import torch.distributed


@cache
def leave_at_exit() -> None:
    """A process group that is still open as Python shuts down can abort a rank whose work is done.

    There is no barrier here: after an error on one rank, the others would never reach it.
    """

    @atexit.register
    def leave() -> None:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


def start_deepspeed_on_cpu() -> None:
    import deepspeed

    # Its shared-memory kernel takes minutes to build, and a killed build hangs the next launch.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(dist_backend="gloo")
