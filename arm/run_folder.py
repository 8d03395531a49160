"""Where a run keeps things, and whether a stored stage still matches the recipe.

Each stage's `stage.json` records the settings and inputs that made it, and whether it finished.
"""

import platform
import shutil
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import yaml

from arm.errors import UserError
from arm.files import (
    changed_keys,
    digest,
    file_digest,
    read_json,
    write_json,
    write_text,
)
from arm.fingerprints import model_digest, source_digests, without_incidentals
from arm.formats import Format
from arm.grading import KINDS, comparison
from arm.recipe import Recipe, Source
from arm.tasks import resolve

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
        has_work = record.get("done") or any(self.stage(stage).glob("checkpoints/checkpoint-*"))
        has_work = has_work or any(
            (path / "samples.jsonl").exists() for path in self._outputs(stage)
        )
        return (
            changed_keys(record["settings"], self._settings(stage)) if record and has_work else []
        )

    def check_sources(self) -> None:
        """Misspelt tasks and graders."""
        recipe, data = self.recipe, self.recipe.data
        tests = [*data.exclude, *(recipe.eval.tasks if recipe.eval else [])]
        self._resolved(data.training_sources, "train")
        self._resolved(tests, "test")
        self.held_out_grader()
        for kind in filter(None, (recipe.kind, recipe.eval and recipe.eval.kind)):
            comparison(kind)

    def held_out_grader(self) -> str | None:
        """Rows may not name a grader of the user's, so it is taken from the recipe again."""
        kinds = {source.kind for source in self._resolved(self.recipe.data.questions, "train")}
        if len(kinds) > 1 and not kinds <= {None, *KINDS}:
            raise UserError(
                "With a grader of your own, all of `data.questions` must have that `kind`."
            )
        return kinds.pop() if len(kinds) == 1 else None

    def check_is_ours(self) -> None:
        """A stage clears its folders, so they must not hold anything else, or our own input."""
        inputs = [Path(source.path).resolve() for source in self.recipe.data.training_sources]
        inputs += [Path(self.recipe.model).resolve()] if isinstance(self.recipe.model, str) else []
        if self.root.is_file():
            raise UserError(f"The output folder {self.root} is a file.")
        for stage in self.stages:
            for path in self._outputs(stage):
                if any(found.is_relative_to(path.resolve()) and found.exists() for found in inputs):
                    raise UserError(
                        f"The run reads from {path}, and would replace it. "
                        "Choose another --output_dir."
                    )
                if (
                    not self._record(stage)
                    and path.exists()
                    and (path.is_file() or any(path.iterdir()))
                ):
                    raise UserError(
                        f"{path} exists, and no run made it. Choose another --output_dir."
                    )
        if self.recipe_file.exists() and not (self.root / "versions.json").exists():
            raise UserError(
                f"{self.recipe_file} would be overwritten. Choose another --output_dir."
            )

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
        if record and changed_keys(record["settings"], settings):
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

    def _outputs(self, stage: str) -> list[Path]:
        beside = {"grpo": [self.model], "eval": [self.sft_evaluation]}.get(stage, [])
        return [*beside, self.stage(stage)]

    def _settings(self, stage: str) -> dict[str, Any]:
        """All that a stage's result depends on, less defaults, so that new keys change nothing."""
        recipe, data = self.recipe, self.recipe.data
        keys = {
            "prepare": {"data", "system_prompt", "kind", "data_dir"},
            "eval": {"eval", "seed"},
        }.get(stage, {stage, "seed", "model", "num_processes"})
        settings = without_incidentals(
            recipe.model_dump(mode="json", include=keys, exclude_defaults=True)
        )
        tests = self._resolved(recipe.eval.tasks if recipe.eval else [], "test")
        if stage == "prepare":
            training = self._resolved(data.training_sources, "train")
            settings["sources"] = source_digests(training + self._resolved(data.exclude, "test"))
            settings["eval.tasks"] = sorted({source.path for source in tests})
            settings["sft"] = recipe.needs_rationales
            prompts = (t.prompt_file(f) for f in Format if (t := data.teachers.of(f)))
            settings["prompts"] = [file_digest(path) for path in prompts if path.is_file()]
            for teacher in settings.get("data", {}).get("teachers", {}).values():
                teacher.pop("base_url", None)  # the same teacher, wherever it is served
            return dict(settings)

        # By content, so that data which was made again and came out the same outdates nothing.
        settings["the data"] = [
            file_digest(path) for path in sorted(self.stage("prepare").glob("*.jsonl"))
        ]
        if (before := self.stages[self.stages.index(stage) - 1]) != "prepare":
            settings["the stage before"] = digest(self._record(before).get("settings"))
        settings["weights"] = model_digest(recipe.model) if isinstance(recipe.model, str) else None
        if stage != "sft":  # these two grade
            graded = (
                tests + self._resolved(data.questions, "train")
                if stage == "eval"
                else self._resolved(data.questions + data.rl, "train")
            )
            settings["sources"] = source_digests(graded)
        return dict(settings)

    def _resolved(self, sources: list[Source], split: str) -> list[Source]:
        return resolve(sources, split, self.recipe.data_dir, kind=self.recipe.kind)
