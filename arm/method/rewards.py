"""The objectives, as pure functions of one group: the G rollouts of one question.

A reward of NaN means that a rollout could not be scored. It is left out, and gets no advantage.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from arm.method.formats import Format

EPSILON = 1e-6
# Routed: the weights of the pull towards uniform tags at step 0, and of keeping to the four tags.
EXPLORATION = 0.1
TAG_MASS = 0.1


def cosine_decay(step: float, total_steps: float) -> float:
    """1 at the first step and 0 at the last. With no schedule, as in a bare evaluation, 1."""
    return (1 + math.cos(math.pi * min(step / total_steps, 1))) / 2 if total_steps > 0 else 1.0


def diversity_weights(formats: Sequence[Hashable], step: float, total_steps: float) -> list[float]:
    """Ada-GRPO's weights for one group:  w_i = 1 + (G / F_i - 1) * (1 + cos(pi t / T)) / 2.

    F_i counts the rollouts in the format of rollout i, right or wrong. None is a format too.
    """
    counts, decay = Counter(formats), cosine_decay(step, total_steps)
    return [1 + (len(formats) / counts[format] - 1) * decay for format in formats]


def group_advantages(rewards: Sequence[float]) -> list[float]:
    """A_i = (r_i - mean(r)) / (std(r) + epsilon), and exactly 0 where the rewards are all equal."""
    scored = np.array([reward for reward in rewards if not math.isnan(reward)])
    if len(scored) < 2 or np.allclose(scored, scored[0], rtol=1e-9, atol=0):
        return [0.0] * len(rewards)
    advantages = (np.array(rewards) - scored.mean()) / (scored.std(ddof=1) + EPSILON)
    return list(np.nan_to_num(advantages).tolist())


def within_format_advantages(rewards: Sequence[float], formats: Sequence[Hashable]) -> list[float]:
    """Routed: the text after a tag competes only with rollouts that were given the same tag."""
    rivals = {
        format: iter(
            group_advantages([r for r, f in zip(rewards, formats, strict=True) if f == format])
        )
        for format in set(formats)
    }
    return [next(rivals[format]) for format in formats]


def format_utilities(
    rewards: Sequence[float],
    formats: Sequence[Hashable],
    lengths: Sequence[int],
    token_price: float,
) -> list[float]:
    """Routed:  u_f = mean over format f of  r * (1 - price * length / longest in the group).

    Only right answers pay for their tokens. Charging wrong ones too teaches the model to give up.
    """
    worth = np.nan_to_num(rewards) * (1 - token_price * np.array(lengths) / max(lengths))
    return [float(worth[[f == format for f in formats]].mean()) for format in Format]


def tag_advantages(
    utilities: Sequence[float], tag_logprobs: Sequence[float], decay: float
) -> list[float]:
    """Routed: dJ / d log P(tag_f), where p is P renormalised over the four tags, and

        J = sum(p_f u_f) + decay * EXPLORATION * mean(log p_f) + TAG_MASS * log(sum(P_f)).

    As the advantage of every token of tag f, this makes the policy gradient the gradient of J.
    """
    u, p = np.array(utilities), np.exp(np.array(tag_logprobs) - max(tag_logprobs))
    p /= p.sum()
    return list((p * (u - p @ u) + decay * EXPLORATION * (1 / len(p) - p) + TAG_MASS * p).tolist())
