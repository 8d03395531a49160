"""`report.html`: one file, with no script and nothing to fetch."""

from collections.abc import Iterable
from pathlib import Path

from jinja2 import Environment, PackageLoader

from arm.evaluation import plots
from arm.evaluation.metrics import Result
from arm.evaluation.samples import Sample
from arm.evaluation.table import results_table
from arm.files import read_jsonl, write_text

_MOST_EXAMPLES = 48


def write_report(
    path: Path, results: list[Result], samples: Iterable[Sample], curves: Path | None
) -> None:
    figures = {
        "Accuracy against tokens": plots.accuracy_against_tokens(results),
        "Formats that the model chooses": plots.format_mix(results),
        "RL training": plots.training_curves(list(read_jsonl(curves)) if curves else []),
    }
    environment = Environment(
        loader=PackageLoader("arm.evaluation", "."), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("report.html.jinja").render(
        model=results[0]["model"],
        lenient=results[0]["extraction"] == "lenient",
        gave_up=sum(result["grader_gave_up"] for result in results),
        table=results_table(results),
        figures={title: svg for title, svg in figures.items() if svg},
        examples=_examples(samples),
    )
    write_text(path, page)


def _examples(samples: Iterable[Sample]) -> list[Sample]:
    """The first right and the first wrong reply of each task and format, adaptive ones first."""
    found: dict[tuple[object, ...], Sample] = {}
    for sample in samples:
        kind = (sample["task"], sample["format"], sample["valid"], sample["correct"])
        replaces = kind in found and sample["mode"] == "adaptive" != found[kind]["mode"]
        if replaces or (kind not in found and len(found) < _MOST_EXAMPLES):
            found[kind] = sample
    return list(found.values())
