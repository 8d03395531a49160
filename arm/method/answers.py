"""The answer that a completion gives: one rule for every mode, live or stored, and for RL."""

from arm.grading.lenient import lenient_answer
from arm.grading.thinking import split_thinking
from arm.method.code import executed_answer
from arm.method.formats import PAPER, Body, FormatSet


def answer_of(completion: str, formats: FormatSet, run_code: bool = False) -> str | None:
    """Nothing comes after the dearest format, so it is heard even if it mused about the tags."""
    parsed = formats.parse(completion)
    if not parsed.valid and parsed.format == formats.dearest.name:
        return formats.answer_after_reasoning(completion, formats.dearest)
    if run_code and parsed.valid and parsed.format and formats[parsed.format].body is Body.PROGRAM:
        return executed_answer(parsed.reasoning or "") or parsed.answer
    return parsed.answer


def any_answer(text: str, kind: str, question: str, formats: FormatSet = PAPER) -> str | None:
    """Of a baseline or a teacher, which need not know the tags."""
    return formats.parse(split_thinking(text)[1]).answer or lenient_answer(text, kind, question)
