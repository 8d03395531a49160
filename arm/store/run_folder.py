"""Where a run keeps things, and whether a stored stage still matches the recipe.

Each stage's `stage.json` records the settings and inputs that made it, and whether it finished.
"""

import platform
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import yaml

from arm.config import batch
from arm.config.recipe import Recipe
from arm.errors import UserError
from arm.files import changed_keys, digest, file_digest, read_json, write_json, write_text
from arm.store.fingerprints import BATCH_SIZE, by_total_batch, stage_settings

STAGES = ("prepare", "sft", "grpo", "eval")

_PACKAGES = (
    "arm-reasoning",
    "torch",
    "transformers",
    "trl",
    "peft",
    "accelerate",
    "datasets",
    "math-verify",
    "vllm",
    "deepspeed",
)


def ranks_of(checkpoint: Path) -> int:
    """How many processes wrote it."""
    return len(list(checkpoint.glob("rng_state*.pth")))


class RunFolder:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.root = recipe, recipe.output_dir
        self.recipe_file = self.root / "recipe.yaml"
        self.teacher_replies = self.root / "teacher_replies.jsonl"  # paid for, so never cleared
        self.sft_rows, self.validation_rows, self.rl_rows, self.test_rows = (
            self.stage("prepare") / f"{name}.jsonl" for name in ("sft", "validation", "rl", "test")
        )
        self.sft_model, self.model = self.stage("sft") / "model", self.root / "model"
        self.sft_evaluation = self.root / "eval_sft"

    @property
    def stages(self) -> list[str]:
        return [stage for stage in STAGES if stage == "prepare" or getattr(self.recipe, stage)]

    def stage(self, stage: str) -> Path:
        return self.root / ("data" if stage == "prepare" else stage)

    def checkpoints(self, stage: str) -> Path:
        return self.stage(stage) / "checkpoints"

    def metrics(self, stage: str) -> Path:
        return self.stage(stage) / "metrics.jsonl"

    def is_done(self, stage: str) -> bool:
        return bool(self._record(stage).get("done"))

    def changes(self, stage: str) -> list[str]:
        """What differs between the recipe and the work that this stage has stored."""
        record = self._record(stage)
        resumable = ("checkpoints/checkpoint-*", "samples.jsonl")
        begun = any(any(path.glob(name)) for path in self._outputs(stage) for name in resumable)
        if not record or not (record["done"] or begun):
            return []
        return self._differences(stage)

    def keeps_batches(self) -> bool:
        return not any(BATCH_SIZE in self.changes(stage) for stage in self.recipe.batches)

    def stored_processes(self) -> int | None:
        """Of a stage that was trained with the recipe's very batch keys, if there were several."""
        stages = filter(self._has_same_batch_keys, self.recipe.batches)
        return next((count for count in map(self._processes, stages) if count > 1), None)

    def check_is_ours(self) -> None:
        """A stage clears its folders, so they must not hold anything else, or our own input."""
        if problem := next(self._obstacles(), None):
            raise UserError(f"{problem} Choose another --output_dir.")

    def _obstacles(self) -> Iterator[str]:
        if self.root.is_file():
            yield f"{self.root} is a file."
        if self.recipe_file.exists() and not (self.root / "versions.json").exists():
            yield f"{self.recipe_file} would be overwritten."
        named = [self.recipe.model, *(source.path for source in self.recipe.data.training_sources)]
        inputs = [Path(name).resolve() for name in named if isinstance(name, str)]
        for stage in self.stages:
            for path in filter(Path.exists, self._outputs(stage)):
                if any(found.is_relative_to(path.resolve()) and found.exists() for found in inputs):
                    yield f"The run reads from {path}, and would replace it."
                if not self._record(stage) and (path.is_file() or any(path.iterdir())):
                    yield f"{path} exists, and no run made it."

    def save_recipe(self) -> None:
        versions = {"python": platform.python_version()}
        for package in _PACKAGES:
            with suppress(PackageNotFoundError):
                versions[package] = version(package)
        write_json(self.root / "versions.json", versions)
        write_text(
            self.recipe_file, yaml.safe_dump(self.recipe.model_dump(mode="json"), sort_keys=False)
        )

    def begin(self, stage: str) -> None:
        """Keep what can be resumed. Clear what other settings made."""
        record, settings = self._record(stage), self._settings(stage)
        if record and self._differences(stage):
            write_json(self.stage(stage) / "stage.json", record | {"done": False})
            for path in self._outputs(stage):
                if path.exists():
                    shutil.rmtree(path)
        write_json(self.stage(stage) / "stage.json", {"done": False, "settings": settings})

    def finish(self, stage: str, summary: dict[str, Any]) -> None:
        write_json(
            self.stage(stage) / "stage.json", self._record(stage) | {"done": True, **summary}
        )
        shutil.rmtree(self.checkpoints(stage), ignore_errors=True)

    def _record(self, stage: str) -> dict[str, Any]:
        path = self.stage(stage) / "stage.json"
        return read_json(path) if path.exists() else {}

    def _stored(self, stage: str) -> dict[str, Any]:
        return dict(self._record(stage).get("settings", {}))

    def _processes(self, stage: str) -> int:
        """Release 1 took every GPU without recording how many; a checkpoint tells."""
        ranks = map(ranks_of, self.checkpoints(stage).glob("checkpoint-*"))
        return int(self._stored(stage).get("num_processes") or max(ranks, default=1))

    def _has_same_batch_keys(self, stage: str) -> bool:
        sides = (self._stored(stage).get(stage) or {}, self.recipe.batches[stage])
        return all(sides[0].get(key) == sides[1].get(key) for key in batch.KEYS)

    def _differences(self, stage: str) -> list[str]:
        stored = self._stored(stage)
        if stage in self.recipe.batches and "num_processes" not in stored:
            # Once a stage has finished, only the run's other stage can tell.
            of_the_run = self.stored_processes() if self._has_same_batch_keys(stage) else None
            stored["num_processes"] = of_the_run or self._processes(stage)
        wanted = self._settings(stage)
        return changed_keys(by_total_batch(stored, stage), by_total_batch(wanted, stage))

    def _outputs(self, stage: str) -> list[Path]:
        beside = {"grpo": [self.model], "eval": [self.sft_evaluation]}.get(stage, [])
        return [*beside, self.stage(stage)]

    def _settings(self, stage: str) -> dict[str, Any]:
        settings = stage_settings(self.recipe, stage)
        if stage != "prepare":
            # By content, so that data which was made again and came out the same outdates nothing.
            data = sorted(self.stage("prepare").glob("*.jsonl"))
            settings["the data"] = list(map(file_digest, data))
            if (before := self.stages[self.stages.index(stage) - 1]) != "prepare":
                settings["the stage before"] = digest(self._record(before).get("settings"))
        return settings
