"""From samples to results. The question is the unit: its k samples are not independent."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from arm.evaluation.samples import Sample, Setting, grouped, setting_of
from arm.grading import majority
from arm.method.formats import Format

Result = dict[str, Any]

_AVERAGED = ["accuracy", "maj_at_k", "pass_at_k", "tokens", "tokens_per_sample"]
_AVERAGED += ["invalid_rate", "truncated_rate"]


@dataclass
class Mean:
    """A running mean and its standard error (Welford's method)."""

    count: int = 0
    mean: float = 0.0
    _squares: float = 0.0
    _total: float = 0.0

    def add(self, value: float) -> None:
        before = self.mean
        self.count, self._total = self.count + 1, self._total + value
        self.mean = self._total / self.count
        self._squares += (value - before) * (value - self.mean)

    @property
    def stderr(self) -> float:
        variance = max(0, self._squares) / max(1, self.count - 1)
        return math.sqrt(variance / max(1, self.count))


class _Tally:
    def __init__(self) -> None:
        self.per_question: dict[str, Mean] = defaultdict(Mean)
        self.counts: Counter[str] = Counter()
        self.k = 0
        self.difficulties: set[str | None] = set()

    def add(self, samples: list[Sample]) -> None:
        """The samples of one question."""
        first, correct = samples[0], [sample["correct"] for sample in samples]
        winner = majority(
            [sample["prediction"] for sample in samples], first["kind"], first["question"]
        )
        self.per_question["accuracy"].add(sum(correct) / len(correct))
        self.per_question["maj_at_k"].add(winner is not None and correct[winner])
        self.per_question["pass_at_k"].add(any(correct))
        for cost in ("tokens", "tokens_paper_rule"):
            if all(sample.get(cost) is not None for sample in samples):
                self.per_question[cost].add(sum(sample[cost] for sample in samples))
        self.k = max(self.k, len(samples))
        self.difficulties.add(first.get("difficulty"))
        for sample in samples:
            # An invalid reply counts as invalid, not as a use of the format that it opened with.
            self.counts.update(["samples", sample["format"] if sample["valid"] else "invalid"])
            self.counts.update(flag for flag in ("truncated", "grader_gave_up") if sample.get(flag))

    def result(self) -> Result:
        accuracy, samples = self.per_question["accuracy"], self.counts["samples"]
        costs = {
            name: mean.mean
            for name, mean in self.per_question.items()
            if "tokens" in name and mean.count == accuracy.count
        }
        tokens = costs.get("tokens")
        return {
            "difficulty": next(iter(self.difficulties)) if len(self.difficulties) == 1 else None,
            "k": self.k,
            "n": accuracy.count,
            "accuracy": accuracy.mean,
            "stderr": accuracy.stderr,
            "maj_at_k": self.per_question["maj_at_k"].mean,
            "pass_at_k": self.per_question["pass_at_k"].mean,
            "tokens": tokens,
            **costs,
            "tokens_per_sample": tokens and tokens * (accuracy.count / samples),
            "format_share": {format.value: self.counts[format] / samples for format in Format},
            "invalid_rate": self.counts["invalid"] / samples,
            "truncated_rate": self.counts["truncated"] / samples,
            "grader_gave_up": self.counts["grader_gave_up"],
        }


def summarise(samples: Iterable[Sample], model: str, lenient: bool) -> list[Result]:
    """One result for each task and setting."""
    tallies: dict[Setting, _Tally] = defaultdict(_Tally)
    slim = (sample | {"completion": None, "drafts": None} for sample in samples)
    for question in grouped(slim, lambda sample: (setting_of(sample), sample["id"])):
        tallies[setting_of(question[0])].add(question)
    extraction = "lenient" if lenient else "strict"
    return [
        {
            "model": model,
            "task": task,
            "mode": mode,
            "token_budget": budget,
            **tally.result(),
            "extraction": extraction,
        }
        for (task, mode, budget), tally in tallies.items()
    ]


def mean_over_tasks(results: list[Result]) -> list[Result]:
    """For each setting, the plain mean of its tasks' results, as the paper reports it."""
    by_setting: dict[tuple[str, int | None], list[Result]] = defaultdict(list)
    for result in results:
        by_setting[result["mode"], result["token_budget"]].append(result)

    def mean(values: list[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return sum(known) / len(known) if len(known) == len(values) else None

    def merged(tasks: list[Result]) -> Result:
        shares = {f.value: mean([task["format_share"][f] for task in tasks]) for f in Format}
        return {
            **tasks[0],
            **{key: mean([task[key] for task in tasks]) for key in _AVERAGED},
            "task": "mean",
            "n": sum(task["n"] for task in tasks),
            "stderr": math.hypot(*(task["stderr"] for task in tasks)) / len(tasks),
            "format_share": shares,
        }

    return list(map(merged, by_setting.values()))
