"""GRPO with a price on tokens: the simplest rival of the others."""

from dataclasses import dataclass

from arm.method.objectives.base import Group, Objective


@dataclass(frozen=True)
class LengthPenalty(Objective):
    token_price: float

    def weights(self, group: Group) -> list[float]:
        """w_i = 1 - price * L_i / L_max.

        Only right answers pay. Charging wrong ones too teaches the model to give up.
        """
        longest = max(rollout.tokens for rollout in group.rollouts)
        return [1 - self.token_price * rollout.tokens / longest for rollout in group.rollouts]
