"""The report's figures, as SVG."""

import io
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from arm.evaluation.metrics import Result, mean_over_tasks
from arm.method.formats import Format

FORMAT_COLOURS = dict(zip(Format, ("#009e73", "#56b4e9", "#e69f00", "#cc79a7"), strict=True))
_MODE_COLOURS = {"adaptive": "#d55e00", "consensus": "#0072b2"} | FORMAT_COLOURS
_DIFFICULTY_ORDER = {"easy": 0, "medium": 1, "hard": 2}
_MOST_BARS = 30
# Task names are users' text: a `$` in one must not start a formula.
STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "arm",
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def as_svg(figure: Figure) -> str:
    buffer = io.StringIO()
    figure.savefig(
        buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return "<svg" + buffer.getvalue().partition("<svg")[2]


@matplotlib.rc_context(STYLE)
def accuracy_against_tokens(results: list[Result]) -> str | None:
    points = [
        result for result in mean_over_tasks(results) if result["tokens_per_sample"] is not None
    ]
    if not points:
        return None
    figure = Figure(figsize=(7.5, 3.8), layout="constrained")
    axes = figure.subplots()
    budgets = sorted(
        (p["tokens_per_sample"], 100 * p["accuracy"]) for p in points if p["token_budget"]
    )
    if budgets:
        axes.plot(*zip(*budgets, strict=True), ".-", color="#444444", label="token budgets")
    for point in points:
        if not point["token_budget"]:
            axes.errorbar(
                point["tokens_per_sample"],
                100 * point["accuracy"],
                100 * point["stderr"],
                fmt="o" if point["mode"] in Format.__members__.values() else "D",
                markersize=8,
                color=_MODE_COLOURS.get(point["mode"], "#888888"),
                label=point["mode"],
            )
    axes.set(xlabel="tokens a reply", ylabel="accuracy (%)", xlim=(0, None))
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right upper")
    return as_svg(figure)


@matplotlib.rc_context(STYLE)
def format_mix(results: list[Result]) -> str | None:
    """What the model chooses by itself, by difficulty, or by task where that is not known."""
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result["mode"] == "adaptive" and not result["token_budget"]:
            groups[result["difficulty"] or result["task"]].append(result)
    names = sorted(groups, key=lambda name: _DIFFICULTY_ORDER.get(name, len(_DIFFICULTY_ORDER)))
    if not 0 < len(names) <= _MOST_BARS:
        return None
    mixes = [mean_over_tasks(groups[name])[0] for name in names]
    figure = Figure(figsize=(7.5, 1.2 + 0.4 * len(names)), layout="constrained")
    axes, left = figure.subplots(), [0.0] * len(names)
    for label, colour in [*FORMAT_COLOURS.items(), ("invalid", "#bbbbbb")]:
        widths = [100 * mix["format_share"].get(label, mix["invalid_rate"]) for mix in mixes]
        axes.barh(
            [name if len(name) <= 30 else name[:29] + "…" for name in names],
            widths,
            left=left,
            color=colour,
            label=label,
        )
        left = [start + width for start, width in zip(left, widths, strict=True)]
    axes.set(xlabel="share of replies (%)", xlim=(0, 100))
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=5)
    return as_svg(figure)


@matplotlib.rc_context(STYLE)
def training_curves(history: Sequence[dict[str, Any]]) -> str | None:
    logs = [log for log in history if "accuracy" in log]
    if not logs:
        return None
    figure = Figure(figsize=(9, 3), layout="constrained")
    shares, accuracy, length = figure.subplots(1, 3)
    stack_shares(shares, logs)
    steps = [log["step"] for log in logs]
    accuracy.plot(steps, [100 * (log["accuracy"] or 0) for log in logs], color="#444444")
    accuracy.set(xlabel="update", ylabel="rollout accuracy (%)")
    length.plot(steps, [log["completions/mean_length"] for log in logs], color="#444444")
    length.set(xlabel="update", ylabel="tokens a rollout", ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=4)
    return as_svg(figure)


def stack_shares(axes: Axes, logs: Sequence[dict[str, Any]]) -> None:
    shares = [[100 * (log[f"formats/{format}/share"] or 0) for log in logs] for format in Format]
    steps = [log["step"] for log in logs]
    axes.stackplot(steps, shares, labels=list(Format), colors=list(FORMAT_COLOURS.values()))
    axes.set(xlabel="update", ylabel="share of formats (%)", ylim=(0, 100))
    axes.margins(x=0)
