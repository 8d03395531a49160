"""Starts a stage in processes of its own: on several ranks, or to give the GPUs back after it."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from arm.errors import UserError, unknown
from arm.files import BUNDLED
from arm.recipe import Recipe

CHILD_MARK = "ARM_STAGE_PROCESS"


def is_main_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def process_count(recipe: Recipe) -> int:
    if recipe.accelerate:
        accelerate_config(recipe.accelerate)
    return recipe.num_processes or max(1, _gpu_count())


def check_gpus(recipe: Recipe) -> None:
    if 0 < _gpu_count() < process_count(recipe):
        raise UserError(
            f"`num_processes` is {process_count(recipe)}, but there are {_gpu_count()} GPUs."
        )


def accelerate_config(name: str) -> Path:
    """A bundled config by name, or a file of the user's."""
    bundled = {path.stem: path for path in (BUNDLED / "recipes" / "accelerate").glob("*.yaml")}
    if name not in bundled and not Path(name).is_file():
        raise unknown("accelerate config", name, bundled)
    return bundled.get(name, Path(name))


def accelerate_command(config: str, processes: int, on_gpu: bool) -> list[str]:
    return [
        *(sys.executable, "-m", "accelerate.commands.launch"),
        f"--config_file={accelerate_config(config)}",
        f"--num_processes={processes}",
        f"--main_process_port={_free_port()}",
        *([] if on_gpu else ["--mixed_precision=no"]),
    ]


def needs_own_process(recipe: Recipe, stage: str) -> bool:
    if CHILD_MARK in os.environ or "RANK" in os.environ:
        return False
    return _gpu_count() > 0 or _is_distributed(recipe, stage)


def launch(recipe: Recipe, stage: str, recipe_file: Path) -> None:
    command, environment = [sys.executable], os.environ | {CHILD_MARK: "1"}
    if _is_distributed(recipe, stage):
        command = accelerate_command(
            recipe.accelerate or "ddp", process_count(recipe), _gpu_count() > 0
        )
        if not _gpu_count():
            environment |= {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1"}
    elif stage in ("sft", "grpo"):  # or transformers would spread one process over all the GPUs
        environment["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(
            ","
        )[0]

    with subprocess.Popen(
        [*command, "-m", "arm", stage, str(recipe_file)], env=environment
    ) as child:
        previous = signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        status = child.wait()
        signal.signal(signal.SIGTERM, previous)
    if status:
        raise SystemExit(status if status > 0 else 128 - status)


def _is_distributed(recipe: Recipe, stage: str) -> bool:
    return stage in ("sft", "grpo") and bool(recipe.accelerate or process_count(recipe) > 1)


def _gpu_count() -> int:
    import torch

    return torch.cuda.device_count()  # asks the driver, and takes no GPU memory


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
