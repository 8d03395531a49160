"""The answer of a reply that need not have our layout."""

from arm.grading.lenient import lenient_answer, split_thinking
from arm.method.formats import parse


def any_answer(text: str, kind: str, question: str) -> str | None:
    return parse(split_thinking(text)[1]).answer or lenient_answer(text, kind, question)
