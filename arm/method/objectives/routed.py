"""Routed, our own objective: it forces every format, and trains the choice apart from the text."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from arm.errors import UserError
from arm.method.objectives.base import Group, Objective, cosine_decay, group_advantages
from arm.method.objectives.length_penalty import LengthPenalty

EXPLORATION = 0.1  # the pull towards uniform tags, at step 0
TAG_MASS = 0.1  # keeps probability from leaking to first tokens that open no format
TAG_WEIGHT = 4.0  # how much the choice counts beside the text, for each rollout of a group


@dataclass(frozen=True)
class Routed(Objective):
    token_price: float

    def forced(self, formats: Sequence[str], size: int) -> list[str]:
        if size % len(formats):
            raise UserError(
                f"The routed objective needs `num_generations` to be a multiple of {len(formats)}."
            )
        return list(formats) * (size // len(formats))

    def advantages(self, group: Group) -> list[float]:
        """The text after a tag competes only with rollouts that were given the same tag."""
        rivals = {
            format: iter(group_advantages([r.reward for r in group.rollouts if r.format == format]))
            for format in {rollout.format for rollout in group.rollouts}
        }
        return [next(rivals[rollout.format]) for rollout in group.rollouts]

    def tag_advantages(self, group: Group) -> list[float]:
        """Rollouts with one tag share its tokens, so the first of each carries it for the group."""
        size, firsts = len(group.rollouts), group.rollouts[: len(group.formats)]
        logprobs = [rollout.tag_logprob or 0.0 for rollout in firsts]
        gradient = choice_gradient(self.utilities(group), logprobs, cosine_decay(group.progress))
        return [TAG_WEIGHT * size * slope for slope in gradient] + [0.0] * (size - len(firsts))

    def utilities(self, group: Group) -> list[float]:
        """u_f = the mean, over format f's scored rollouts, of what a length penalty pays them."""
        weights = LengthPenalty(self.token_price).weights(group)
        earned: dict[str | None, list[float]] = defaultdict(list)
        for rollout, weight in zip(group.rollouts, weights, strict=True):
            if not math.isnan(rollout.reward):
                earned[rollout.format].append(rollout.reward * weight)
        return [float(np.mean(earned[format] or math.nan)) for format in group.formats]


def choice_gradient(
    utilities: Sequence[float], tag_logprobs: Sequence[float], decay: float
) -> list[float]:
    """dJ / d log P(tag_f), where p is P renormalised over the tags, and

        J = sum(p_f u_f) + decay * EXPLORATION * mean(log p_f) + TAG_MASS * log(sum(P_f)).

    As the advantage of every token of tag f, this makes the policy gradient the gradient of J.
    """
    u, p = np.array(utilities), np.exp(np.array(tag_logprobs) - max(tag_logprobs))
    p /= p.sum()
    known = ~np.isnan(u)  # a format with no scored rollout is neither better nor worse
    u[~known] = p[known] @ u[known] / (p[known].sum() or 1)
    return list((p * (u - p @ u) + decay * EXPLORATION * (1 / len(p) - p) + TAG_MASS * p).tolist())
