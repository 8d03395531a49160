"""A set of reasoning formats: the only place where a tag is spelled.

A completion is at most one reasoning block, then exactly one non-empty answer block, with only
whitespace around them. Other code knows a format by its name, and asks its set for the rest.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import ClassVar

from arm.errors import UserError

ANSWER_TAG = "ANSWER"
_ANSWER_OPENING, _ANSWER_CLOSING = f"<{ANSWER_TAG}>", f"</{ANSWER_TAG}>"


class Format(StrEnum):
    """The names of the paper's formats, from the cheapest to the dearest."""

    DIRECT = "direct"
    SHORT_COT = "short_cot"
    CODE = "code"
    LONG_COT = "long_cot"

    @property
    def opening(self) -> str:
        return PAPER[self].opening

    @property
    def closing(self) -> str:
        return PAPER[self].closing

    @property
    def prefill(self) -> str:
        return PAPER[self].prefill


class Body(Enum):
    """What a format's reasoning block holds, which decides where its rationales come from."""

    NOTHING = auto()  # the gold is enough
    NOTES = auto()  # the data's own rationale, or else a teacher's reply
    PROGRAM = auto()  # a teacher's function, which is run
    THINKING = auto()  # a teacher's thinking, or else its reply
    PROSE = auto()  # a teacher's reply


@dataclass(frozen=True)
class FormatSpec:
    name: str
    tag: str
    body: Body = Body.PROSE
    typical_tokens: int = 300  # for the estimate of what a teacher will cost
    prompt: str | None = field(default=None, compare=False)  # a user's, or the name of its file

    @property
    def reasons(self) -> bool:
        return self.body is not Body.NOTHING

    @property
    def opening(self) -> str:
        return f"<{self.tag}>"

    @property
    def closing(self) -> str:
        return f"</{self.tag}>"

    @property
    def prefill(self) -> str:
        """What a reply starts with when this format is forced."""
        return self.opening + "\n"

    def render(self, answer: str, reasoning: str | None = None) -> str:
        thought = f"{self.prefill}{reasoning or ''}\n{self.closing}\n" if self.reasons else ""
        return f"{thought}{_ANSWER_OPENING}\n{answer}\n{_ANSWER_CLOSING}"


@dataclass(frozen=True)
class Parsed:
    """The opening tag sets `format`, valid or not. Only a valid completion has an `answer`."""

    format: str | None
    valid: bool = False
    answer: str | None = None
    reasoning: str | None = None


@dataclass(frozen=True)
class FormatSet:
    specs: tuple[FormatSpec, ...]  # from the cheapest to the dearest
    marks_answers: ClassVar[bool] = True  # or else the grader finds them in prose

    def __iter__(self) -> Iterator[FormatSpec]:
        return iter(self.specs)

    def __len__(self) -> int:
        return len(self.specs)

    def __getitem__(self, name: str) -> FormatSpec:
        if name not in self.names:
            raise UserError(f"There is no '{name}' format here, only: {', '.join(self.names)}.")
        return self.specs[self.names.index(name)]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(format.name for format in self)

    @cached_property
    def openings(self) -> tuple[str, ...]:
        return tuple(format.opening for format in self)

    @cached_property
    def tags(self) -> tuple[str, ...]:
        closings = (format.closing for format in self)
        return tuple(dict.fromkeys([*self.openings, *closings, _ANSWER_OPENING, _ANSWER_CLOSING]))

    @property
    def dearest(self) -> FormatSpec:
        return self.specs[-1]

    @property
    def template_kwargs(self) -> dict[str, bool]:
        """What the chat template is given, for every format alike."""
        return {}

    def at_effort(self, effort: float) -> FormatSpec:
        """0 is the cheapest format, and 1 the dearest."""
        return self.specs[round(effort * (len(self) - 1))]

    def parse(self, completion: str) -> Parsed:
        """Split a completion (never the prompt) into its format, reasoning and answer."""
        pieces = self._any_tag.split(completion)
        texts, tags = [text.strip() for text in pieces[::2]], pieces[1::2]
        format = next((format for format in self if tags[:1] == [format.opening]), None)
        if format is None or texts[0]:
            return Parsed(None)

        block = [format.opening, format.closing] if format.reasons else []
        reasoning = texts[1] if format.reasons else None
        stray_text = any(texts[::2])
        if tags != [*block, _ANSWER_OPENING, _ANSWER_CLOSING] or stray_text or not texts[-2]:
            return Parsed(format.name, reasoning=reasoning)
        return Parsed(format.name, valid=True, answer=_trimmed(pieces[-3]), reasoning=reasoning)

    def answer_after_reasoning(self, completion: str, format: FormatSpec) -> str | None:
        """The answer block that follows the reasoning, even if that reasoning quotes a tag."""
        _, closed, rest = completion.partition(format.closing)
        return self.parse(format.prefill + closed + rest).answer if format.reasons else None

    def answer_part(self, completion: str) -> str:
        """The end of a completion that has an answer. All before it is reasoning."""
        return completion[completion.rindex(_ANSWER_OPENING) :]

    def goes_on_after_answer(self, completion: str) -> bool:
        answered, closing, rest = completion.partition(_ANSWER_CLOSING)
        return bool(rest.strip()) and self.parse(answered + closing).valid

    def settled_reasoning(self, partial: str) -> str:
        """The part of an unfinished completion's reasoning that later tokens cannot change."""
        head, bracket, tail = partial.rpartition("<")
        if bracket and any(tag.startswith(bracket + tail) for tag in self.tags):
            partial = head
        return self.parse(partial).reasoning or ""

    def settled_answer(self, partial: str) -> str:
        """Nothing: an answer block counts only once the whole layout is known to be valid."""
        return ""

    @cached_property
    def _any_tag(self) -> re.Pattern[str]:
        return re.compile(f"({'|'.join(map(re.escape, self.tags))})")


def _trimmed(answer: str) -> str:
    """Several lines keep the indentation of the first, which may matter as much as the others'."""
    text = answer.strip()
    _, newline, indent = answer[: len(answer) - len(answer.lstrip())].rpartition("\n")
    return indent + text if newline and "\n" in text else text


# The tags are those of the released ARM models, and the lengths ARM-7B's on GSM8K.
PAPER = FormatSet(
    (
        FormatSpec(Format.DIRECT, ANSWER_TAG, Body.NOTHING, 11),
        FormatSpec(Format.SHORT_COT, "COT", Body.NOTES, 124),
        FormatSpec(Format.CODE, "CODE", Body.PROGRAM, 285),
        FormatSpec(Format.LONG_COT, "LONG_COT", Body.THINKING, 426),
    )
)


def parse(completion: str) -> Parsed:
    """Split a completion in one of the paper's formats into its format, reasoning and answer."""
    return PAPER.parse(completion)


def render(format: Format, answer: str, reasoning: str | None = None) -> str:
    return PAPER[format].render(answer, reasoning)
