"""Short summaries of what a result depends on, by which a stale one is told from a current one."""

import hashlib
import inspect
import pkgutil
from pathlib import Path
from typing import Any

from arm.files import digest, file_digest
from arm.grading import KINDS
from arm.recipe import Source
from arm.tasks import local_files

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
    """By path: a resolved source's settings, its local files, and the code of the user's grader."""
    parts: dict[str, list[object]] = {}
    for source in sources:
        files = [*local_files(source), *_grader_files(source.kind)]
        parts.setdefault(source.path, []).append(
            [source.model_dump(exclude_defaults=True), [file_digest(Path(f)) for f in files]]
        )
    return {path: digest(found) for path, found in parts.items()}


def _grader_files(kind: str | None) -> list[str]:
    module = (
        None if kind is None or kind in KINDS else inspect.getmodule(pkgutil.resolve_name(kind))
    )
    return [file] if (file := getattr(module, "__file__", None)) else []


def model_digest(model: str) -> str:
    """Tells apart two sets of weights saved at one path, from the last megabyte of each file."""
    fingerprint = hashlib.sha256()
    for path in sorted(Path(model).glob("*.safetensors")):
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 2**20))
            fingerprint.update(file.read())
    return fingerprint.hexdigest()[:16]
