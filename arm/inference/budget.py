"""The budget dial: one checkpoint serves any token budget between its formats' costs.

A question gets the format that maximises  log p(tag | question) - tilt * mean cost of the format.
The tilt is a price for tokens. Calibration finds the one at which a sample meets the budget.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np


@dataclass(frozen=True)
class Dial:
    mean_costs: Sequence[float]  # by format
    tilt: float
    expected_tokens: float

    def choose(self, tag_logprobs: Sequence[float]) -> int:
        """The format's place in its set."""
        scores = np.array(tag_logprobs) - self.tilt * np.array(self.mean_costs)
        return int(scores.argmax())


class Calibration:
    def __init__(self, tag_logprobs: Sequence[Sequence[float]], costs: Sequence[Sequence[int]]):
        """Both are (questions, formats). `costs` are the tokens of a forced reply."""
        logprobs_qf, costs_qf = np.array(tag_logprobs), np.array(costs)
        self._mean_costs = costs_qf.mean(axis=0)

        # Choices change only at tilts where two formats tie, so one tilt between ties covers all.
        ties = np.unique(
            [
                (logprobs_qf[:, a] - logprobs_qf[:, b]) / gap
                for a, b in combinations(range(len(self._mean_costs)), 2)
                if (gap := self._mean_costs[a] - self._mean_costs[b])
            ]
            or [0.0]
        )
        beyond = 1e3 * (1 + np.abs(ties).max())
        self._tilts = np.array([-beyond, *(ties[1:] + ties[:-1]) / 2, beyond])
        choices = ((logprobs_qf - tilt * self._mean_costs).argmax(axis=1) for tilt in self._tilts)
        self._spent = np.array([costs_qf[np.arange(len(costs_qf)), c].mean() for c in choices])

    def dial(self, token_budget: float) -> Dial:
        """The dial that comes nearest to the budget. Of equally near ones, the middle one."""
        misses = np.abs(self._spent - token_budget)
        nearest = np.flatnonzero(misses == misses.min())
        best = nearest[len(nearest) // 2]
        if not self._spent[-1] < token_budget < self._spent[0]:  # out of reach: one format for all
            best = -1 if token_budget <= self._spent[-1] else 0
        return Dial(self._mean_costs.tolist(), float(self._tilts[best]), float(self._spent[best]))
