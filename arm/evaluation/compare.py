"""`arm compare`: what was saved, and what it cost, on the questions that both evaluations share."""

import logging
from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from arm.errors import UserError
from arm.evaluation.metrics import Mean
from arm.evaluation.samples import (
    RESULTS,
    Sample,
    Setting,
    evaluation_folder,
    grouped,
    setting_label,
    setting_of,
    stored_samples,
)
from arm.files import read_json
from arm.tables import Table

logger = logging.getLogger(__name__)

_Z_95 = 1.96
_POOLED = "all"
_Pairs = dict[str, Mean]


def compare(baseline: Path, other: Path, baseline_mode: str | None = None) -> list[dict[str, Any]]:
    """Each setting of `other` against the baseline's same setting, or against its `baseline_mode`.

    A baseline with one setting, such as a plain model's, is the reference for all.
    """
    folders = [evaluation_folder(baseline), evaluation_folder(other)]
    offered = {
        setting_label(r["mode"], r["token_budget"])
        for r in read_json(folders[0] / RESULTS)["results"]
    }
    baseline_mode = baseline_mode or (min(offered) if len(offered) == 1 else None)
    if baseline_mode and baseline_mode not in offered:
        raise UserError(
            f"{baseline} has no mode '{baseline_mode}', only: {', '.join(sorted(offered))}."
        )

    pairs: dict[Setting, _Pairs] = defaultdict(lambda: defaultdict(Mean))
    pooled: dict[Setting, _Pairs] = defaultdict(lambda: defaultdict(Mean))
    unpaired: Counter[int] = Counter()
    sides = (
        _slim(sample, side)
        for side, folder in enumerate(folders)
        for sample in stored_samples(folder)
    )
    for question in grouped(sides, lambda sample: sample["question"]):
        by_setting: list[dict[Setting, list[Sample]]] = [
            defaultdict(list),
            defaultdict(list),
        ]
        for sample in question:
            by_setting[sample["side"]][setting_of(sample)].append(sample)
        if not all(by_setting):
            unpaired[question[0]["side"]] += 1
        counted = set()  # a question that two tasks share is one question in the pooled row
        for (task, mode, budget), samples in by_setting[1].items():
            wanted = baseline_mode or setting_label(mode, budget)
            references = {
                s[0]: found for s, found in by_setting[0].items() if setting_label(*s[1:]) == wanted
            }
            if reference := references.get(task) or next(iter(references.values()), None):
                _add(pairs[task, mode, budget], reference, samples)
                if (mode, budget) not in counted:
                    _add(pooled[_POOLED, mode, budget], reference, samples)
                counted.add((mode, budget))

    if not pairs:
        raise UserError(
            f"{baseline} and {other} share no question in the same mode. See --baseline_mode."
        )
    for side, count in unpaired.items():
        logger.warning("Left out %d questions that only %s has.", count, folders[side])
    several_tasks = len({task for task, _, _ in pairs}) > 1
    return [
        {
            "baseline": str(baseline),
            "model": str(other),
            "task": task,
            "mode": mode,
            "token_budget": budget,
        }
        | {"baseline_mode": baseline_mode or setting_label(mode, budget), **_summary(means)}
        for (task, mode, budget), means in chain(
            pairs.items(), pooled.items() if several_tasks else ()
        )
    ]


def comparison_table(comparisons: list[dict[str, Any]]) -> Table:
    header = [
        "task",
        "mode",
        "against",
        "n",
        "accuracy %",
        "difference",
        "95% interval",
        "tokens",
        "saved",
    ]
    rows = [
        [
            found["task"],
            setting_label(found["mode"], found["token_budget"]),
            found["baseline_mode"],
            str(found["n"]),
            f"{100 * found['baseline_accuracy']:.1f} -> {100 * found['accuracy']:5.1f}",
            f"{100 * found['difference']:+.1f}",
            "[{:+.1f}, {:+.1f}]".format(*(100 * bound for bound in found["interval"])),
            ""
            if found["tokens"] is None
            else f"{found['baseline_tokens']:.1f} -> {found['tokens']:.1f}",
            "" if found["tokens_saved"] is None else f"{found['tokens_saved']:.1%}",
        ]
        for found in comparisons
    ]
    return Table(header, rows)


def _slim(sample: Sample, side: int) -> Sample:
    kept = ("task", "mode", "token_budget", "correct", "tokens")
    # Paired by what was asked: ids and task names depend on the file that it came from.
    return {key: sample[key] for key in kept} | {"side": side, "question": sample["question"]}


def _add(means: _Pairs, reference: list[Sample], samples: list[Sample]) -> None:
    before, after = (fmean(sample["correct"] for sample in side) for side in (reference, samples))
    means["baseline_accuracy"].add(before)
    means["accuracy"].add(after)
    means["difference"].add(after - before)
    if all(sample["tokens"] is not None for sample in reference + samples):
        means["baseline_tokens"].add(fmean(sample["tokens"] for sample in reference))
        means["tokens"].add(fmean(sample["tokens"] for sample in samples))


def _summary(means: _Pairs) -> dict[str, Any]:
    difference = means["difference"]
    counted = means["tokens"].count == difference.count
    before, after = means["baseline_tokens"].mean, means["tokens"].mean
    return {
        "n": difference.count,
        "baseline_accuracy": means["baseline_accuracy"].mean,
        "accuracy": means["accuracy"].mean,
        "difference": difference.mean,
        "interval": [difference.mean + sign * _Z_95 * difference.stderr for sign in (-1, 1)],
        "baseline_tokens": before if counted else None,
        "tokens": after if counted else None,
        "tokens_saved": 1 - after / before if counted and before else None,
    }
