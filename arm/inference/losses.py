"""`max_loss`: the cheapest setting of the dial that is shown to lose no more than some points.

This is Learn then Test (Angelopoulos et al., arXiv 2110.01052). The settings are fixed beforehand,
and tested from dear to cheap until one fails. So the chance that any setting which loses more gets
through is that of a single test, 5%.
"""

import math
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from arm.inference.budget import Dial

_Z = 1.645  # one-sided 95%
_ALWAYS = 1e9
# Prices in nats of one step up the formats, from nearly always the dearest to always the cheapest
_TILTS = [*np.sinh(np.linspace(-4.5, 4.5, 181)), _ALWAYS]


def is_shown_within(most: float, lost: int, gained: int, questions: int) -> bool:
    """Tango's score test for pairs (1998), with a continuity correction. `most` is a share.

    `lost` questions were right only in the dearest format, and `gained` ones only in the chosen.
    """
    slope = (2 * questions - lost + gained) * most - lost - gained
    root = math.sqrt(slope**2 + 8 * questions * gained * most * (1 - most))
    gain_rate = (root - slope) / (4 * questions)  # the likeliest, if the loss is exactly `most`
    deviation = math.sqrt(questions * (2 * gain_rate + most * (1 - most)))
    return questions * most - (lost - gained) - 0.5 >= _Z * deviation


def questions_needed(points: float) -> int:
    """For a setting that loses no question at all to pass."""
    spread = _Z * math.sqrt(1 - points / 100)
    return math.ceil(((spread + math.sqrt(spread**2 + 2)) / 2) ** 2 * 100 / points)


@dataclass(frozen=True)
class Losses:
    """One graded reply in each format to each calibration question: (questions, formats)."""

    tag_logprobs: list[list[float]]
    tokens: list[list[int]]
    correct: list[list[bool]]
    has_golds: bool = True  # or else `correct` is agreement with another reply of the dearest

    def dial(self, points: float) -> Dial:
        logprobs_qf, tokens_qf, right_qf = map(
            np.array, (self.tag_logprobs, self.tokens, self.correct)
        )
        rows, ranks = np.arange(len(right_qf)), np.arange(right_qf.shape[1])

        def chosen(values_qf: np.ndarray, tilt: float) -> np.ndarray:
            return values_qf[rows, (logprobs_qf - tilt * ranks).argmax(axis=1)]  # type: ignore[no-any-return]

        def passes(tilt: float) -> bool:
            ours_q, dearest_q = chosen(right_qf, tilt), right_qf[:, -1]
            lost, gained = (dearest_q & ~ours_q).sum(), (ours_q & ~dearest_q).sum()
            return is_shown_within(points / 100, lost, gained, len(rows))

        spent = {t: chosen(tokens_qf, t).mean() for t in (-_ALWAYS, *takewhile(passes, _TILTS))}
        best = min(spent, key=spent.__getitem__)  # of equally cheap ones, the most careful
        return Dial(ranks.tolist(), float(best), float(spent[best]))

    def account(self, points: float) -> str:
        """What the dial came to, in plain words."""
        dial, count, needed = self.dial(points), len(self.tokens), questions_needed(points)
        loss = f"{points:g} point(s) of {'accuracy' if self.has_golds else 'agreement'}"
        if count < needed:
            return (
                f"Keeping the dearest format: to show a loss of at most {loss} takes {needed:,} "
                f"calibration questions or more, and there are {count:,}."
            )
        if dial.tilt == -_ALWAYS:
            return (
                f"Keeping the dearest format: on {count:,} calibration questions, no cheaper "
                f"setting is shown to lose at most {loss}. More questions may show one."
            )
        dearest = np.mean([tokens[-1] for tokens in self.tokens])
        return (
            f"With 95% confidence, the dial loses at most {loss} against the dearest format. On "
            f"{count:,} calibration questions it spends {dial.expected_tokens:,.1f} tokens a "
            f"reply, against {dearest:,.1f}."
        )
