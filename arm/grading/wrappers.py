"""Peels off what surrounds an answer without changing it: markup, a lead-in, a full stop."""

import re
from collections.abc import Iterator

_ENCLOSURES = (
    ("**", "**"),
    ("__", "__"),
    ("*", "*"),
    ("```", "```"),
    ("`", "`"),
    ("$$", "$$"),
    ("$", "$"),
    (r"\(", r"\)"),
    (r"\[", r"\]"),
    ('"', '"'),
    ("'", "'"),
    ("\u201c", "\u201d"),
    ("\u2018", "\u2019"),
)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_STYLE = re.compile(r"\\(?:boxed|fbox|mbox|text(?:bf|it|rm|normal)?|math(?:bf|rm))\s*\{")
_LEAD_IN = re.compile(
    r"""\#{4}\s|(?:(?:so|thus|therefore|hence),?\s+)?
        [*_]*(?:(?:the|my)\s+)?(?:(?:final|correct|right|best)\s+)*
        (?:answer|option|choice|result)[*_]*
        (?:\s+is\b\s*:?|\s*[:=])(?:\*\*(?=\s))?\s*""",
    re.IGNORECASE | re.VERBOSE,
)


def unwrap(answer: str) -> str:
    """`**The answer is $\\boxed{12}$.**` becomes `12`."""
    answer = answer.strip()
    while (inner := _peel(answer).strip()) and inner != answer:
        answer = inner
    return answer


def last_box(text: str) -> str | None:
    """The content of the last `\\boxed{...}`, if it is closed."""
    boxes = list(_BOX.finditer(text))
    if boxes and (end := closing_bracket(text, boxes[-1].end() - 1)):
        return text[boxes[-1].end() : end]
    return None


def boxes(text: str) -> Iterator[tuple[int, int, str]]:
    """Where each of the last few boxes starts and ends, and its content. Braces are optional."""
    for box in list(_BOX.finditer(text))[-8:]:
        if end := closing_bracket(text, box.end() - 1):
            yield box.start(), end + 1, text[box.end() : end]
    for box in re.finditer(r"\\boxed +([^\s${}]+(?:\{[^$\s]*\})?)", text):
        yield *box.span(), box[1].removesuffix("\\)")


def closing_bracket(text: str, start: int) -> int | None:
    """The index of the bracket that closes the `{` or `(` at `start`."""
    opening, depth = text[start], 0
    closing = {"{": "}", "(": ")"}[opening]
    for index in range(start, len(text)):
        depth += (text[index] == opening) - (text[index] == closing)
        if depth == 0:
            return index
    return None


def _peel(answer: str) -> str:
    if lead_in := _LEAD_IN.match(answer):
        return answer[lead_in.end() :]
    if answer.endswith(".") and not answer.endswith(".."):
        return answer[:-1]
    for opening, closing in _ENCLOSURES:
        inner = answer[len(opening) : -len(closing)]
        # `$1$ or $2$` starts and ends alike, but is not one enclosure.
        if answer == opening + inner + closing and closing not in inner.replace(r"\$", ""):
            return inner
    style = _STYLE.match(answer)
    if style and closing_bracket(answer, style.end() - 1) == len(answer) - 1:
        return answer[style.end() : -1]
    return answer
