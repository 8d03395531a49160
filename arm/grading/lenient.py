"""Finds the answer in the free text of a model that knows no ARM tags: a baseline or a teacher."""

import re

from arm.grading.choice import named_letters, options_in
from arm.grading.wrappers import last_box

_STATED = re.compile(r"(?:\banswer\W{0,2}(?: is\b:?|:)(?:\*\*(?=\s))?|^####)\s*(\S.*)", re.I | re.M)
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:/\d+)?")


def split_thinking(text: str) -> tuple[str, str]:
    """(thinking, reply). A template may have opened the `<think>`; an unclosed one has no reply."""
    thinking, closed, reply = text.rpartition("</think>")
    if not closed and text.lstrip().startswith("<think>"):
        thinking, reply = text, ""
    return thinking.strip().removeprefix("<think>").strip(), reply.strip()


def lenient_answer(text: str, kind: str, question: str) -> str | None:
    """The last box, the last "answer is", or else what the last line offers."""
    reply = split_thinking(text)[1]
    if not reply:
        return None
    if marked := last_box(reply):
        return marked
    stated = _STATED.findall(reply)
    line: str = re.split(r"(?<=\w\.) (?=[A-Z])", stated[-1])[0] if stated else reply.split("\n")[-1]
    if kind == "math" and not stated and "\\" not in line and (numbers := _NUMBER.findall(reply)):
        return str(numbers[-1])
    if kind == "choice" and not named_letters(line, options_in(question)):
        letters = set(re.findall(r"\(([A-Z])\)", line))
        return str(letters.pop()) if len(letters) == 1 else line
    return line
