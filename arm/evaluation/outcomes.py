"""An estimate's stored samples, scored against golds or against the dearest format."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from arm.config.recipe import Estimation
from arm.errors import UserError
from arm.evaluation.samples import grouped
from arm.evaluation.savings import Outcomes, halves
from arm.grading import Attempt
from arm.inference.judge import Judge
from arm.method.answers import answer_of, as_gold, prediction_in, whole_answer
from arm.method.formats import FormatSet
from arm.store.rows import Sample

_NO_ANSWER = Attempt(None, "", "text", "")


@dataclass(frozen=True)
class Scored:
    outcomes: Outcomes
    tasks: np.ndarray  # of each question
    left_out: int  # questions that lack a reply, or a judge's verdict
    shares: dict[str, dict[str, float]]  # by format: `cut_off`, `no_answer` and `other_format`
    example: str | None  # without golds, a reference answer and its kind


def scored(
    samples: Iterable[Sample], formats: FormatSet, settings: Estimation, judge: Judge
) -> Scored:
    shape, tasks, left_out = (len(formats), settings.k), [], 0
    attempts: list[Attempt] = []
    counts: list[tuple[int | None, int]] = []
    faults = {name: Counter(cut_off=0, no_answer=0, other_format=0) for name in formats.names}
    for question in grouped(samples, lambda sample: (sample["task"], sample["id"])):
        if len(question) < len(formats) * settings.k:
            left_out += 1
            continue
        question.sort(key=lambda sample: (formats.names.index(sample["mode"]), sample["sample"]))
        tasks.append(question[0]["task"])
        has_golds = bool(question[0]["answer"])
        attempts += _attempts(question, formats, settings)
        counts += [(sample["tokens"], sample["prompt_tokens"]) for sample in question]
        for sample in question:
            faults[sample["mode"]].update(
                cut_off=sample["truncated"],
                no_answer=not sample["prediction"],
                other_format=sample["valid"] and sample["format"] != sample["mode"],
            )
    verdicts = [verdict.is_correct for verdict in judge.grade_all(attempts)]
    right_qfk = np.array(verdicts, dtype=float).reshape(-1, *shape)  # None becomes NaN
    if not (whole_q := ~np.isnan(right_qfk).any(axis=(1, 2))).any():
        raise UserError("No question has all of its replies and their verdicts.")
    tokens_qfk, prompt_tokens_qfk = np.array(counts).T.reshape(2, -1, *shape)
    outcomes = Outcomes(right_qfk, tokens_qfk, prompt_tokens_qfk, settings.prices)
    replies = len(tasks) * settings.k
    compared = (f"{a.gold[:80]!r}, as {a.kind}." for a in attempts if a.gold and not has_golds)
    return Scored(
        outcomes.of_questions(whole_q),
        np.array(tasks)[whole_q],
        left_out + int((~whole_q).sum()),
        {str(name): {k: n / replies for k, n in own.items()} for name, own in faults.items()},
        next(compared, None),
    )


def _attempts(
    question: list[Sample], formats: FormatSet, settings: Estimation
) -> Iterator[Attempt]:
    """Without a gold, a sample meets the dearest format's next one in its half of the samples."""
    text, gold, kind = question[0]["question"], question[0]["answer"], question[0]["kind"]
    if gold:
        yield from (Attempt(sample["prediction"], gold, kind, text) for sample in question)
        return
    answers = [
        whole_answer(
            answer_of(s["completion"], formats, settings.run_code), s["truncated"], formats
        )
        for s in question
    ]
    golds = [as_gold(answer, formats, kind, text) for answer in answers[-settings.k :]]
    partners = [number for half in halves(settings.k) for number in half[1:] + half[:1]]
    for answer, partner in zip(answers, partners * len(formats), strict=True):
        if reference := golds[partner]:
            yield Attempt(prediction_in(answer, formats, reference[1], text), *reference, text)
        else:
            yield _NO_ANSWER  # a missing answer agrees with nothing
