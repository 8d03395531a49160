"""Many questions at once, of which a model may refuse a few."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from tqdm import tqdm

from arm.inference.futures import as_they_come
from arm.models.backends.protocol import Refused
from arm.models.backends.refusals import Refusals
from arm.tasks.problem import Problem

T = TypeVar("T")
REFERENCE_SAMPLE = -2  # no graded reply shares its seed, or the two would agree by construction


def answered(
    problems: Sequence[Problem], submit: Callable[[Problem], Future[T]], title: str
) -> Iterator[tuple[Problem, T]]:
    """As they come, under a progress bar. A refused question is named and left out."""
    refusals = Refusals(len(problems))
    for problem, future in tqdm(
        as_they_come(problems, submit), title, len(problems), mininterval=1
    ):
        try:
            result = future.result()
        except Refused as refusal:
            refusals.add(problem.task, problem.id, problem.question, refusal)
        else:
            refusals.answered()
            yield problem, result
