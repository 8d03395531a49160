"""Short summaries of what a result depends on, by which a stale one is told from a current one."""

import hashlib
import inspect
import pkgutil
from pathlib import Path
from typing import Any

from arm.config import batch
from arm.config.recipe import Recipe, Source
from arm.files import digest, file_digest
from arm.grading import KINDS
from arm.method.formats import Format
from arm.tasks import evaluation_sources, local_files, recipe_sources

BATCH_SIZE = "the batch size"

# These change how something runs or reports, but not its result.
_INCIDENTAL = {
    *("concurrency", "timeout", "retries", "api_key_env", "batch_size"),
    *("logging_steps", "save_steps", "save_total_limit", "report_to", "run_name", "disable_tqdm"),
    *("data_parallel_size", "tensor_parallel_size", "gpu_memory_utilization"),
    *(
        "vllm_server_host",
        "vllm_server_port",
        "vllm_server_base_url",
        "vllm_gpu_memory_utilization",
    ),
}


def stage_settings(recipe: Recipe, stage: str) -> dict[str, Any]:
    """What a stage takes from the recipe. Defaults are left out, so new keys change nothing."""
    data = recipe.data
    if stage == "prepare":
        return _data_settings(recipe)
    keys = {"eval", "seed"} if stage == "eval" else {stage, "seed", "model", "num_processes"}
    graded = {
        "sft": [],
        "grpo": recipe_sources(recipe, data.questions + data.rl, "train"),
        "eval": recipe_sources(recipe, data.questions, "train") + evaluation_sources(recipe),
    }
    weights = model_digest(recipe.model) if isinstance(recipe.model, str) else None
    return _given(recipe, keys) | {"weights": weights, "sources": source_digests(graded[stage])}


def by_total_batch(settings: dict[str, Any], stage: str) -> dict[str, Any]:
    """How a batch is divided among processes and passes is no reason to redo a stage."""
    if stage not in ("sft", "grpo") or not batch.is_well_formed(keys := settings.get(stage) or {}):
        return settings
    totals = batch.totals(keys, settings.get("num_processes") or 1)
    others = {key: value for key, value in keys.items() if key not in batch.KEYS}
    return settings | {stage: others, "num_processes": None, BATCH_SIZE: list(totals)}


def _data_settings(recipe: Recipe) -> dict[str, Any]:
    data, settings = recipe.data, _given(recipe, {"data", "system_prompt", "kind", "data_dir"})
    for teacher in settings.get("data", {}).get("teachers", {}).values():
        teacher.pop("base_url", None)  # the same teacher, wherever it is served
    sources = recipe_sources(recipe, data.training_sources, "train")
    prompts = (teacher.prompt_file(f) for f in Format if (teacher := data.teachers.of(f)))
    return settings | {
        "sources": source_digests(sources + recipe_sources(recipe, data.exclude, "test")),
        "prompts": [file_digest(path) for path in prompts if path.is_file()],
        "eval.tasks": sorted({source.path for source in evaluation_sources(recipe)}),
        "sft": recipe.needs_rationales,
    }


def _given(recipe: Recipe, keys: set[str]) -> dict[str, Any]:
    given = recipe.model_dump(mode="json", include=keys, exclude_defaults=True)
    return dict(without_incidentals(given))


def without_incidentals(settings: Any) -> Any:
    if not isinstance(settings, dict):
        return settings
    kept = (
        (key, without_incidentals(value))
        for key, value in settings.items()
        if key not in _INCIDENTAL
    )
    return {key: value for key, value in kept if value != {} or settings[key] == {}}


def source_digests(sources: list[Source]) -> dict[str, str]:
    """Of the resolved sources' settings, their local files, and the code of the user's graders."""
    files = [file for s in sources for file in local_files(s)]
    digests = {file: file_digest(Path(file)) for file in files}
    for kind in {source.kind for source in sources if source.kind and source.kind not in KINDS}:
        if file := getattr(inspect.getmodule(pkgutil.resolve_name(kind)), "__file__", None):
            digests[Path(file).name] = file_digest(Path(file))
    # Skipping cannot change a result: without it, such a row stops the command.
    settings = [s.model_dump(exclude_defaults=True, exclude={"skip_unanswered"}) for s in sources]
    return digests | {"settings": digest(settings)}


def model_digest(model: str) -> str:
    """Tells apart two sets of weights saved at one path, from the last megabyte of each file."""
    fingerprint = hashlib.sha256()
    for path in sorted(Path(model).glob("*.safetensors")):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 2**20))
            fingerprint.update(file.read())
    return fingerprint.hexdigest()[:16]
