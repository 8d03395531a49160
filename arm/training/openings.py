"""The tokens by which a format is forced, and from which its probability is read."""

import math
from collections.abc import Callable

import torch

from arm.method.formats import FormatSet, FormatSpec
from arm.method.thinking import THINK, ThinkingFormats
from arm.models.chat import Renderer

Ids = list[list[int]]
ANY_OTHER = -1  # stands for a token to be drawn, which must not be the empty block's


class Openings:
    """Of tags: each format is its own opening."""

    def __init__(self, formats: FormatSet, renderer: Renderer) -> None:
        self.formats, self.ids = formats, [renderer.encode(format.prefill) for format in formats]

    def forcing(self, format: FormatSpec | None) -> list[int]:
        return self.ids[self.formats.names.index(format.name)] if format else []

    def of_rows(self, score: Callable[[Ids], list[float]], tags: Ids) -> list[float]:
        """log P(format) for rows that these tags force. `score` gives those of any openings."""
        return score(tags)

    def logprobs(self, logps_qft: torch.Tensor) -> torch.Tensor:
        """log P(format), from those of the tokens of `ids`, which are 0 past their ends."""
        return logps_qft.sum(dim=2)


class ThinkingOpenings(Openings):
    """`think` is all that is not the empty block."""

    def __init__(self, formats: ThinkingFormats, renderer: Renderer) -> None:
        super().__init__(formats, renderer)
        self.fork = renderer.fork(formats)

    def forcing(self, format: FormatSpec | None) -> list[int]:
        is_open = format and format.name == THINK and self.fork.is_open
        return [*super().forcing(format), *([ANY_OTHER] if is_open else [])]

    def of_rows(self, score: Callable[[Ids], list[float]], tags: Ids) -> list[float]:
        skipping = zip(tags, score([self.ids[0]] * len(tags)), strict=True)
        return [
            lp if tag == self.ids[0] else math.log(1e-9 - math.expm1(min(lp, 0)))
            for tag, lp in skipping
        ]

    def logprobs(self, logps_qft: torch.Tensor) -> torch.Tensor:
        """The choice falls at the fork. The block's other tokens count for both formats alike, so
        they are only ever made likelier: thinking more must not come from breaking the block.
        """
        skipping_q = logps_qft[:, 0, self.fork.position]
        others_q = logps_qft[:, 0].sum(dim=1) - skipping_q
        thinking_q = (1e-6 - skipping_q.expm1()).log()
        return torch.stack([skipping_q, thinking_q], dim=1) + others_q[:, None]


def openings_of(formats: FormatSet, renderer: Renderer) -> Openings:
    if isinstance(formats, ThinkingFormats):
        return ThinkingOpenings(formats, renderer)
    return Openings(formats, renderer)
