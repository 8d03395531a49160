"""`choice.early_exit`: the choice among formats becomes one among the places to stop thinking.

The options are no thinking at all, the end of each paragraph of a trace, and the trace's own end.
Their utilities come from its probes, and the loss on them is `choice_objective`.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from arm.choosing.stopping import Stops
from arm.method.early_exit import PARAGRAPH_END
from arm.method.formats.base import Exit, Fork
from arm.models.chat import Renderer
from arm.store.rows import OutcomeRow
from arm.training.choice.loss import choice_objective
from arm.training.text_kl import Held

_WEIGHT = 5  # of the loss, so that a stop's small gain stands up to the KL penalty


class Skipping(NamedTuple):
    """The means of a question's replies with no thinking."""

    accuracy: float
    length: float
    utility: float
    samples: int

    def with_sample(self, accuracy: float, utility: float) -> "Skipping":
        count = self.samples + 1
        return self._replace(
            accuracy=self.accuracy + (accuracy - self.accuracy) / count,
            utility=self.utility + (utility - self.utility) / count,
            samples=count,
        )


@dataclass(frozen=True)
class Thought:
    """One trace, as the rows that the model reads and the worth of each option."""

    skipped: Held  # a reply with no thinking
    whole: Held  # the trace, with its `pauses`
    stopped: Held | None  # the trace up to its best pause, closed and answered there
    closing: int  # tokens, at the end of `stopped.before`
    accuracies: list[float]  # of each option
    lengths: list[float]
    utilities: list[float]

    @classmethod
    def of(
        cls,
        skipped: Held,
        whole: Held,
        no_think: Skipping,
        trace: OutcomeRow,
        graded: Stops,
        price: float,
        exit: Exit,
        renderer: Renderer,
    ) -> Self:
        def utility(accuracy: float, length: float) -> float:
            return accuracy * (1 - price * min(length / len(whole.text), 1))

        closing, text = closing_ids(exit, renderer), whole.text
        ends = _paragraph_ends(text, exit, renderer) if trace["pauses"] else {}
        at_the_end = 1 if trace["truncated"] else graded.right[-1]
        # The probe's answer is the likeliest one, and a reply that is sampled may be another.
        chances = [*np.multiply(graded.confidences, graded.right[:-1]), at_the_end]
        probed = [_unspaced(trace["completion"][: p["characters"]]) for p in trace["pauses"]]
        accuracies = [_chance_at(at, probed, chances) for at in ends.values()]
        reply = len(renderer.encode(trace["completion"].partition(exit.marker)[2]))
        lengths = [min(place + reply + 1, len(text)) for place in ends] + [len(text)]
        utilities = [utility(a, n) for a, n in zip([*accuracies, at_the_end], lengths, strict=True)]
        if probed:  # A right reply with no thinking may be luck, so the first probe counts as one.
            no_think = no_think.with_sample(chances[0], utility(chances[0], no_think.length))

        stopped = None
        endings = {at: pause["ending"] for at, pause in zip(probed, trace["pauses"], strict=True)}
        options = zip(utilities, ends.items(), strict=False)
        if found := [(u, -place, endings[at]) for u, (place, at) in options if at in endings]:
            _, back, ending = max(found)
            before = whole.before + text[:-back] + closing
            answer = renderer.encode(ending.removeprefix(exit.marker + exit.then))
            stopped = Held(before, [*answer, renderer.stop_ids[0]], before)
        return cls(
            skipped,
            whole._replace(pauses=tuple(ends), closing=closing[0]),
            stopped,
            len(closing),
            [no_think.accuracy, *accuracies, graded.right[-1]],
            [no_think.length, *lengths],
            [no_think.utility, *utilities],
        )

    def rows(self, empty_block: int) -> list[tuple[Held, list[int]]]:
        """Return each row with the places whose log-probabilities `loss` needs."""
        rows = [(self.skipped, list(range(-empty_block, 0))), (self.whole, list(self.whole.pauses))]
        return rows + ([(self.stopped, list(range(1 - self.closing, 0)))] if self.stopped else [])

    def loss(self, logps: Sequence[torch.Tensor], fork: Fork) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the loss, and the model's chance of each option."""
        block_t = _of_the_last(self.skipped.before, logps[0])
        skips_12 = _whether(fork.no_think, logps[0][fork.position, None])
        stops_p, goes_on_p = torch.cat([skips_12, _whether(self.whole.closing, logps[1])]).T
        passed_p = goes_on_p.cumsum(dim=0)
        logprobs_o = torch.cat([stops_p[:1], stops_p[1:] + passed_p[:-1], passed_p[-1:]])
        # The other tokens of an empty block or a closing count for all options, so they only rise.
        others = block_t.sum() - block_t[fork.position]
        if self.stopped:
            others = others + _of_the_last(self.stopped.before, logps[2]).sum()
        utilities_1o = logprobs_o.new_tensor([self.utilities])
        gain = choice_objective((logprobs_o + others)[None], utilities_1o, decay=0)[0]
        loss = _WEIGHT * (self._regret(stops_p, goes_on_p) - gain)
        return loss, logprobs_o.detach().softmax(dim=0)

    def _regret(self, stops_p: torch.Tensor, goes_on_p: torch.Tensor) -> torch.Tensor:
        """Return a cross-entropy at each pause, with each mistake weighed by what it costs.

        Going on forgoes what the stop gains over the trace's end, and stopping forgoes the best
        later option. So where the model cannot tell traces apart, a few dear mistakes outweigh many
        small savings. A pull towards an even choice would leave every pause unlikely instead.

        It never fades, since the expected utility has no gradient at a pause that is unlikely. If
        it outweighed that, a doubtful stop would stay at the odds of its stakes, and cost accuracy.
        """
        here_p, later_p = np.array(self.utilities[:-1]), np.fmax.accumulate(self.utilities[:0:-1])
        stakes_2p = np.fmax([here_p - self.utilities[-1], later_p[::-1] - here_p], 0)
        return -(stops_p.new_tensor(stakes_2p) * torch.stack([stops_p, goes_on_p])).sum(0).mean()


def closing_ids(exit: Exit, renderer: Renderer) -> list[int]:
    return renderer.encode(exit.marker + exit.then)


def with_pauses(trace: Held, exit: Exit, renderer: Renderer) -> Held:
    ends = _paragraph_ends(trace.text, exit, renderer)
    return trace._replace(pauses=tuple(ends), closing=closing_ids(exit, renderer)[0])


def _paragraph_ends(reply: list[int], exit: Exit, renderer: Renderer) -> dict[int, int]:
    """Return, for each end of a paragraph of thinking, the tokens and the non-spaces before it."""
    ends = {}
    for place in range(1, len(reply)):
        if renderer.decode(reply[max(0, place - 2) : place]).endswith(PARAGRAPH_END):
            if exit.marker in (text := renderer.decode(reply[:place])):
                break
            ends[place] = _unspaced(text)
    return ends


def _unspaced(text: str) -> int:
    """Return a length on which a stored trace and the row that the model reads agree."""
    return len("".join(text.split()))


def _chance_at(characters: int, probed: list[int], chances: list[float]) -> float:
    """Return the chance of a right answer here, from the probes on either side.

    Between two it is the lower. Were it left unknown, nothing would keep the model from stopping.
    """
    before = bisect_right(probed, characters) - 1
    return chances[before] if probed[before] == characters else min(chances[before : before + 2])


def _whether(token: int, logps_tv: torch.Tensor) -> torch.Tensor:
    """Return the log-probabilities of the token and of all others, as (places, 2).

    Taking the first from 1 would round to 0 where the model is sure, and a wrong stop would stay.
    """
    others_tv = logps_tv.index_fill(1, logps_tv.new_tensor([token], dtype=torch.long), -math.inf)
    return torch.stack([logps_tv[:, token], others_tv.logsumexp(dim=1)], dim=1)


def _of_the_last(ids: list[int], logps_tv: torch.Tensor) -> torch.Tensor:
    return logps_tv[range(len(logps_tv)), ids[len(ids) - len(logps_tv) :]]
