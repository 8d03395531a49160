"""An evaluation's folder: its settings, samples, results and report."""

import textwrap
from pathlib import Path
from typing import Any

from arm.errors import UserError
from arm.evaluation import verdict
from arm.evaluation.metrics import mean_over_tasks, summarise
from arm.evaluation.report import write_report
from arm.evaluation.samples import (
    DERIVED,
    RESULTS,
    SAMPLES,
    SETTINGS,
    stored_formats,
    stored_results,
    stored_samples,
)
from arm.evaluation.table import results_table
from arm.inference.diagnosis import warn_if_invalid
from arm.method.formats import PAPER, FormatSet
from arm.store.files import changed_keys, read_json, write_json
from arm.store.rows import Result
from arm.store.run_folder import RunFolder
from arm.tables import printable

_REPORT = "report.html"


def claim_folder(folder: Path, settings: dict[str, Any], overwrite: bool) -> None:
    """Keep samples that these same settings made. Replace any others only when told to."""
    if folder.is_file():
        raise UserError(f"The output folder {folder} is a file.")
    outputs = [folder / name for name in (SAMPLES, DERIVED, RESULTS, _REPORT)]
    stored = read_json(folder / SETTINGS) if (folder / SETTINGS).exists() else {}
    changes = changed_keys(stored, settings)
    if changes and any(path.exists() and path.stat().st_size for path in outputs):
        if not overwrite:
            raise UserError(
                f"{folder} holds an evaluation with other settings ({', '.join(changes)}). "
                "Choose another --output_dir, or pass --overwrite."
            )
        for path in outputs:
            path.unlink(missing_ok=True)
    write_json(folder / SETTINGS, settings)


def write_results(
    folder: Path, model: str, formats: FormatSet, lenient: bool, curves: Path | None = None
) -> list[Result]:
    results = summarise(stored_samples(folder), model, formats, lenient)
    lines = verdict.of_evaluation(results, stored_samples(folder))
    write_report(folder / _REPORT, lines, results, stored_samples(folder), curves)
    write_json(folder / RESULTS, {"verdict": lines, "results": results})
    return results


def print_verdict(folder: Path) -> None:
    """Results of release 1 have none."""
    if lines := read_json(folder / RESULTS).get("verdict"):
        print("", *(textwrap.fill(printable(line), 100) for line in lines), sep="\n")


def warn_of_invalid_replies(folder: Path) -> None:
    """Of the worst mode: a server can break the forced ones and leave the adaptive one whole."""
    results = mean_over_tasks(stored_results(folder))
    worst = max(results, key=lambda result: result["invalid_rate"])
    if worst["extraction"] == "strict":
        samples = (sample for sample in stored_samples(folder) if sample["mode"] == worst["mode"])
        replies = ((sample["completion"], sample["truncated"]) for sample in samples)
        warn_if_invalid(replies, stored_formats(folder) or PAPER, f"{worst['mode']} replies")


def print_run(folder: RunFolder) -> None:
    for title, found in (("After SFT", folder.sft_evaluation), ("Final model", folder.evaluation)):
        if (found / RESULTS).exists():
            results = stored_results(found)
            print(f"\n{title}: {results[0]['model']}\n{results_table(results)}")
    print_verdict(folder.evaluation)
    print(f"\nReport: {folder.evaluation / _REPORT}")
    warn_of_invalid_replies(folder.evaluation)
