"""Holds a thinking model's text to the starting model's, while only its choice is trained.

TRL estimates its KL term from the sampled tokens. That is blind to probability which leaks from a
sure token to the rest, until one of them is drawn. This term is exact, over the whole vocabulary.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from trl.trainer.utils import use_adapter

from arm.method.formats.base import Fork
from arm.training.speed.passes import Passes

MOST_TOKENS = 1024  # of a micro-batch, since each takes a vocabulary's worth of memory


class Held(NamedTuple):
    """A reply's text, and what the model and the starting model each read before it."""

    before: list[int]
    text: list[int]
    before_at_the_start: list[int]
    fork: Fork | None = None  # if the choice falls within the text
    pauses: tuple[int, ...] = ()  # places in the text where the model is free to stop thinking
    closing: int = 0  # the token by which it would

    def after_the_choice(self) -> "Held":
        chosen = self.text[: min(self.fork.position + 1, len(self.text) - 1)] if self.fork else []
        rest = self.text[len(chosen) :]
        pauses = tuple(at - len(chosen) for at in self.pauses)
        before, at_the_start = self.before + chosen, self.before_at_the_start + chosen
        return Held(before, rest, at_the_start, None, pauses, self.closing)


@dataclass(frozen=True)
class Start:
    """The starting model: a copy of it, or the trained one with its new adapter switched off."""

    passes: Passes
    as_it_was: Callable[[], AbstractContextManager[Any]] = nullcontext

    @classmethod
    def within(cls, passes: Passes) -> "Start":
        adapter = "ref" if "ref" in passes.model.peft_config else None  # as TRL names its copy
        return cls(passes, lambda: use_adapter(passes.model, adapter))


def text_divergence(now: Passes, start: Start, rows: Sequence[Held]) -> torch.Tensor:
    """Return KL(start || now) in nats a token. Of long texts it takes equal samples."""
    return divergence_and_logps(now, start, rows, [[] for _ in rows])[0]


def divergence_and_logps(
    now: Passes, start: Start | None, rows: Sequence[Held], places: Sequence[Sequence[int]]
) -> tuple[torch.Tensor, Sequence[torch.Tensor]]:
    """Also return, from the same pass, each row's (places, vocabulary) of log-probabilities.

    A place is that of a token of the text. One in `before` counts back from it.

    The pauses have a mean of their own, which is added: making the closing likelier also lifts
    tokens like it, such as the end of the reply, and a sample of the text would barely show that.
    """
    most = max(MOST_TOKENS // len(rows), 1) if start else 0
    drawn = [torch.randperm(len(row.text))[:most].tolist() for row in rows]
    if start:
        for row, own in zip(rows, drawn, strict=True):
            own += sorted(set(row.pauses) - set(own))
    tokens = [(row, at) for row, own in zip(rows, drawn, strict=True) for at in own]
    pauses = [index for index, (row, at) in enumerate(tokens) if at in row.pauses]
    free = [(index, token) for index, pair in enumerate(tokens) for token in _free_at(*pair)]

    def logits(passes: Passes, befores: list[list[int]], at: list[list[int]]) -> torch.Tensor:
        return passes.logits(
            [before + row.text for before, row in zip(befores, rows, strict=True)],
            [[len(b) - 1 + place for place in own] for b, own in zip(befores, at, strict=True)],
        )

    def given_that_it_thinks(logits_tv: torch.Tensor) -> torch.Tensor:
        if free:
            logits_tv[tuple(zip(*free, strict=True))] = -1e4
        return logits_tv.log_softmax(dim=-1)

    if start:
        with torch.no_grad(), start.as_it_was():
            then_tv = logits(start.passes, [row.before_at_the_start for row in rows], drawn)
    both = [[*held, *asked] for held, asked in zip(drawn, places, strict=True)]
    sizes = [len(own) for pair in zip(drawn, places, strict=True) for own in pair]
    parts = logits(now, [row.before for row in rows], both).split(sizes)
    logps = [part.log_softmax(dim=-1) for part in parts[1::2]]
    if not start:
        return parts[0].new_zeros(()), logps
    now_tv, closings = torch.cat(parts[::2]), [tokens[index][0].closing for index in pauses]
    goes_on_p = 1 - now_tv[pauses].detach().softmax(dim=-1)[range(len(pauses)), closings]
    then_tv, now_tv = given_that_it_thinks(then_tv), given_that_it_thinks(now_tv)
    nats_t = (then_tv.exp() * (then_tv - now_tv)).sum(dim=-1)
    nats_t[pauses] *= goes_on_p
    return nats_t.mean() + nats_t[pauses].sum() / max(1, len(pauses)), logps


def _free_at(row: Held, place: int) -> list[int]:
    """Return the token, if any, whose probability there is the model's choice."""
    if row.fork and place == row.fork.position:
        return [row.fork.no_think]
    return [row.closing] if place in row.pauses else []
