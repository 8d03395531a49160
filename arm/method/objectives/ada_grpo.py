"""Ada-GRPO (Wu et al., arXiv 2505.20258): a right answer earns more in a rare format."""

from collections import Counter
from collections.abc import Hashable, Sequence

from arm.method.objectives.base import Group, Objective, cosine_decay


class AdaGRPO(Objective):
    def weights(self, group: Group) -> list[float]:
        return diversity_weights([rollout.format for rollout in group.rollouts], group.progress, 1)


def diversity_weights(formats: Sequence[Hashable], step: float, total_steps: float) -> list[float]:
    """Ada-GRPO's weights for one group:  w_i = 1 + (G / F_i - 1) * (1 + cos(pi t / T)) / 2.

    F_i counts the rollouts in the format of rollout i, right or wrong. None is a format too.
    """
    counts, decay = Counter(formats), cosine_decay(step / total_steps if total_steps > 0 else 0)
    return [1 + (len(formats) / counts[format] - 1) * decay for format in formats]
