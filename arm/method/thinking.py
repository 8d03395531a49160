"""`formats: thinking`: a model's own two formats, with no tag of ours.

Both are replies to the prompt that lets the model think, since it can choose only in its reply:

              the prompt ends in   no_think begins             think begins
    Qwen3     assistant\\n          <think>\\n\\n</think>\\n\\n     <think>\\n
    Qwen3.5   <think>\\n            \\n</think>\\n\\n              with anything else
    GLM 4.7   <think>              </think>                    with anything else
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from arm.errors import UserError
from arm.method.formats import Body, FormatSet, FormatSpec, Parsed

THINKING, NO_THINK, THINK = "thinking", "no_think", "think"


@dataclass(frozen=True)
class OwnFormat(FormatSpec):
    begins: str = ""

    @property
    def prefill(self) -> str:
        return self.begins


@dataclass(frozen=True)
class ThinkingFormats(FormatSet):
    opening: str
    closing: str
    switch: str  # the template's variable that turns thinking on and off; empty if it has none
    marks_answers: ClassVar[bool] = False

    @classmethod
    def of(
        cls,
        no_think: str | None = None,
        think: str | None = None,
        opening: str = "<think>",
        closing: str = "</think>",
        switch: str = "enable_thinking",
    ) -> Self:
        """By default, Qwen3's."""
        no_think = f"{opening}\n\n{closing}\n\n" if no_think is None else no_think
        if think is None:
            begun = re.match(rf"\s*{re.escape(opening)}\n?", no_think)
            think = begun[0] if begun else ""
        specs = (
            OwnFormat(NO_THINK, "", Body.NOTHING, begins=no_think),
            OwnFormat(THINK, "", Body.THINKING, begins=think),
        )
        formats = cls(specs, opening, closing, switch)
        if not (opening and closing and closing in no_think) or formats._parts(no_think)[0]:
            raise UserError(f"`formats.no_think` must be an empty block that {closing!r} closes.")
        if closing in think:
            raise UserError(f"`formats.think` must leave the block open, without {closing!r}.")
        return formats

    @property
    def spelling(self) -> dict[str, str]:
        """What `of` makes this set from."""
        markers = {"opening": self.opening, "closing": self.closing, "switch": self.switch}
        return {format.name: format.prefill for format in self} | markers

    @cached_property
    def openings(self) -> tuple[str, ...]:
        return ()

    @cached_property
    def tags(self) -> tuple[str, ...]:
        return ()

    @property
    def template_kwargs(self) -> dict[str, bool]:
        return {self.switch: True} if self.switch else {}

    def parse(self, completion: str) -> Parsed:
        """The answer is the whole reply after the thinking."""
        thinking, reply = self._parts(completion)
        format = THINK if thinking or reply is None else NO_THINK
        return Parsed(format, bool(reply), reply or None, thinking if format == THINK else None)

    def render(self, thinking: str, reply: str) -> str:
        """Without a reply, the block stays open."""
        if not thinking:
            return self[NO_THINK].prefill + reply
        begun = self[THINK].prefill + thinking
        return self.closed(begun) + reply if reply else begun

    def closed(self, partial: str) -> str:
        """With its thinking ended as the template ends an empty block."""
        if self._parts(partial)[1] is not None:
            return partial
        before, closing, after = self[NO_THINK].prefill.partition(self.closing)
        return partial + ("\n" if before.endswith("\n") else "") + closing + after

    def answer_after_reasoning(self, completion: str, format: FormatSpec) -> str | None:
        return self.parse(completion).answer

    def answer_part(self, completion: str) -> str:
        return self.parse(completion).answer or ""

    def settled_reasoning(self, partial: str) -> str:
        begun = (self.closing[:size] for size in range(len(self.closing) - 1, 0, -1))
        return (
            self.parse(partial.removesuffix(next(filter(partial.endswith, begun), ""))).reasoning
            or ""
        )

    def settled_answer(self, partial: str) -> str:
        return self.answer_part(partial) if self.closing in partial else ""

    def _parts(self, completion: str) -> tuple[str, str | None]:
        """The thinking, and the reply: None while the block is open."""
        text = completion.lstrip()
        thinking, closed, reply = text.removeprefix(self.opening).partition(self.closing)
        prompt_opens_it = self.opening not in self[NO_THINK].prefill
        if not closed and (prompt_opens_it or text.startswith(self.opening)):
            return thinking.strip(), None
        if not closed:  # the model wrote no block at all
            thinking, reply = "", completion
        return thinking.strip(), re.sub(r"\A(?:\s*\n|\s+)", "", reply).rstrip()
