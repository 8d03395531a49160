"""The four reasoning formats: the only place where a tag is spelled.

A completion is at most one reasoning block, then exactly one non-empty answer block, with only
whitespace around them. The layout is that of the released ARM models.
"""

import re
from dataclasses import dataclass
from enum import StrEnum


class Format(StrEnum):
    """Listed from the cheapest to the dearest."""

    DIRECT = "direct"
    SHORT_COT = "short_cot"
    CODE = "code"
    LONG_COT = "long_cot"

    @property
    def opening(self) -> str:
        return f"<{_TAG_NAMES[self]}>"

    @property
    def closing(self) -> str:
        return f"</{_TAG_NAMES[self]}>"

    @property
    def prefill(self) -> str:
        """What a reply starts with when this format is forced."""
        return self.opening + "\n"


_TAG_NAMES = {
    Format.DIRECT: "ANSWER",
    Format.SHORT_COT: "COT",
    Format.CODE: "CODE",
    Format.LONG_COT: "LONG_COT",
}
ANSWER_OPENING, ANSWER_CLOSING = Format.DIRECT.opening, Format.DIRECT.closing
PAPER_VOTERS = (Format.DIRECT, Format.SHORT_COT, Format.CODE)
TAGS = tuple(tag for format in Format for tag in (format.opening, format.closing))
_ANY_TAG = re.compile(f"({'|'.join(TAGS)})")


@dataclass(frozen=True)
class Parsed:
    """The opening tag sets `format`, valid or not. Only a valid completion has an `answer`."""

    format: Format | None
    valid: bool = False
    answer: str | None = None
    reasoning: str | None = None


def parse(completion: str) -> Parsed:
    """Split a completion (never the prompt) into its format, reasoning and answer."""
    pieces = _ANY_TAG.split(completion)
    texts, tags = [text.strip() for text in pieces[::2]], pieces[1::2]
    format = next((format for format in Format if tags[:1] == [format.opening]), None)
    if format is None or texts[0]:
        return Parsed(None)

    reasons = format is not Format.DIRECT
    expected = [format.opening, format.closing] * reasons + [ANSWER_OPENING, ANSWER_CLOSING]
    reasoning = texts[1] if reasons else None
    stray_text = any(texts[::2])
    if tags != expected or stray_text or not texts[-2]:
        return Parsed(format, reasoning=reasoning)
    return Parsed(format, valid=True, answer=texts[-2], reasoning=reasoning)


def render(format: Format, answer: str, reasoning: str | None = None) -> str:
    answer_block = f"{ANSWER_OPENING}\n{answer}\n{ANSWER_CLOSING}"
    if format is Format.DIRECT:
        return answer_block
    return f"{format.prefill}{reasoning or ''}\n{format.closing}\n{answer_block}"


def answer_after_reasoning(completion: str, format: Format) -> str | None:
    """The answer block that follows the reasoning, even if that reasoning quotes a tag."""
    _, closed, rest = completion.partition(format.closing)
    ending = parse(rest)
    return ending.answer if closed and ending.format is Format.DIRECT else None


def settled_reasoning(partial: str) -> str:
    """The part of an unfinished completion's reasoning that later tokens cannot change."""
    head, bracket, tail = partial.rpartition("<")
    if bracket and any(tag.startswith(bracket + tail) for tag in TAGS):
        partial = head
    return parse(partial).reasoning or ""
