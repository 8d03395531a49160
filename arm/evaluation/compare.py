"""`arm compare`: what was saved, and what it cost, on the questions that both evaluations share."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from arm.errors import UserError
from arm.evaluation import intervals
from arm.evaluation.metrics import Mean
from arm.evaluation.samples import (
    Setting,
    evaluation_folder,
    grouped,
    scored_samples,
    setting_label,
    setting_of,
    stored_results,
)
from arm.store.rows import Sample

logger = logging.getLogger(__name__)

_FEW_QUESTIONS = 30
_POOLED = "all"
_Pairs = dict[str, Mean]
_BySetting = dict[Setting, list[Sample]]


def compare(baseline: Path, other: Path, baseline_mode: str | None = None) -> list[dict[str, Any]]:
    """Each setting of `other` against the baseline's same setting, or against its `baseline_mode`.

    A baseline with one setting, such as a plain model's, is the reference for all.
    """
    folders = [evaluation_folder(baseline), evaluation_folder(other)]
    offered = {setting_label(r["mode"], r["token_budget"]) for r in stored_results(folders[0])}
    baseline_mode = baseline_mode or (min(offered) if len(offered) == 1 else None)
    if baseline_mode and baseline_mode not in offered:
        raise UserError(
            f"{baseline} has no mode '{baseline_mode}', only: {', '.join(sorted(offered))}."
        )

    by_task: dict[Setting, _Pairs] = defaultdict(lambda: defaultdict(Mean))
    pooled: dict[Setting, _Pairs] = defaultdict(lambda: defaultdict(Mean))
    for references, candidates in _shared_questions(*folders):
        counted = set()  # a question that two tasks share is one question in the pooled row
        for (task, mode, budget), samples in candidates.items():
            if reference := _reference(
                references, task, baseline_mode or setting_label(mode, budget)
            ):
                _add(by_task[task, mode, budget], reference, samples)
                if (mode, budget) not in counted:
                    _add(pooled[_POOLED, mode, budget], reference, samples)
                counted.add((mode, budget))
    if not by_task:
        raise UserError(f"{baseline} and {other} share no question in the same mode.")

    if min(means["difference"].count for means in by_task.values()) < _FEW_QUESTIONS:
        logger.warning(
            "With under %d questions, an interval is too narrow to trust.", _FEW_QUESTIONS
        )
    for (_, mode, budget), means in pooled.items():
        _warn_if_unread(setting_label(mode, budget), means)
    several_tasks = len({task for task, _, _ in by_task}) > 1
    return [
        {
            "baseline": str(baseline),
            "baseline_mode": baseline_mode or setting_label(mode, budget),
            "model": str(other),
            "task": task,
            "mode": mode,
            "token_budget": budget,
            **_summary(means),
        }
        for (task, mode, budget), means in (by_task | pooled if several_tasks else by_task).items()
    ]


def _shared_questions(*folders: Path) -> Iterator[list[_BySetting]]:
    """For each question that both folders have, the samples of each."""
    slim: Iterator[tuple[int, Sample]] = (
        (side, {**sample, "completion": "", "drafts": []})
        for side, folder in enumerate(folders)
        for sample in scored_samples(folder)
    )
    unpaired: Counter[Path] = Counter()
    # Paired by what was asked: ids and task names depend on the file that it came from.
    worded_alike = grouped(slim, lambda pair: pair[1]["question"])
    for question in chain.from_iterable(map(_by_prompt, worded_alike)):
        sides: list[_BySetting] = [defaultdict(list) for _ in folders]
        for side, sample in question:
            sides[side][setting_of(sample)].append(sample)
        if all(sides):
            yield sides
        else:
            unpaired[folders[question[0][0]]] += 1
    for folder, count in unpaired.items():
        logger.warning("Left out %d questions that only %s has.", count, folder)


def _by_prompt(samples: list[tuple[int, Sample]]) -> Iterable[list[tuple[int, Sample]]]:
    """Apart by system message and earlier turns, unless a side did not record them."""
    if len({side for side, sample in samples if "prompt_digest" in sample}) < 2:
        return [samples]
    found = defaultdict(list)
    for side, sample in samples:
        found[sample.get("prompt_digest")].append((side, sample))
    return found.values()


def _reference(baseline: _BySetting, task: str, label: str) -> list[Sample] | None:
    """The baseline's samples in this mode, from the task of the same name if it has one."""
    found = {
        name: samples
        for (name, mode, budget), samples in baseline.items()
        if setting_label(mode, budget) == label
    }
    return found.get(task) or next(iter(found.values()), None)


def _add(means: _Pairs, reference: list[Sample], samples: list[Sample]) -> None:
    before, after = (
        fmean(bool(sample["correct"]) for sample in side) for side in (reference, samples)
    )
    means["baseline_accuracy"].add(before)
    means["accuracy"].add(after)
    means["difference"].add(after - before)
    for name, side in (("baseline_no_answer", reference), ("no_answer", samples)):
        means[name].add(fmean(not sample["prediction"] for sample in side))
    if all(sample["tokens"] is not None for sample in reference + samples):
        means["baseline_tokens"].add(fmean(sample["tokens"] or 0 for sample in reference))
        means["tokens"].add(fmean(sample["tokens"] or 0 for sample in samples))


def _warn_if_unread(setting: str, means: _Pairs) -> None:
    """A model can seem better only because its answers are easier to find."""
    before, after = means["baseline_no_answer"].mean, means["no_answer"].mean
    if (difference := means["difference"].mean) and (before - after) / difference >= 0.5:
        logger.warning(
            "In %s, no answer was found in %.0f%% of the baseline's replies and %.0f%% of the "
            "other's, which could explain half or more of the difference. Read some of them; "
            "--lenient or a higher --max_tokens may help.",
            *(setting, 100 * before, 100 * after),
        )


def _summary(means: _Pairs) -> dict[str, Any]:
    difference = means["difference"]
    counted = means["tokens"].count == difference.count
    before, after = means["baseline_tokens"].mean, means["tokens"].mean
    return {
        "n": difference.count,
        "baseline_accuracy": means["baseline_accuracy"].mean,
        "accuracy": means["accuracy"].mean,
        "difference": difference.mean,
        "interval": [
            *intervals.of_difference(difference.mean, difference.stderr, difference.count)
        ],
        "baseline_no_answer_rate": means["baseline_no_answer"].mean,
        "no_answer_rate": means["no_answer"].mean,
        "baseline_tokens": before if counted else None,
        "tokens": after if counted else None,
        "tokens_saved": 1 - after / before if counted and before else None,
    }
