"""A rank that exits while a Gloo thread still needs Python, as happens on a busy machine."""

import atexit
import threading
import time

import torch
import torch.distributed as dist

from arm.training import ranks

reached = threading.Event()


def linger(_):
    reached.set()
    time.sleep(0.1)
    print("worker done")


if __name__ == "__main__":
    atexit.register(lambda: print("group open:", dist.is_initialized()))
    ranks.leave_at_exit()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    held = dist.group.WORLD  # as DDP and DeepSpeed hold it
    large = torch.zeros(10**7)  # so that the worker, not this thread, runs the callback
    dist.all_gather([torch.empty_like(large)], large, async_op=True).get_future().then(linger)
    reached.wait()
