"""95% intervals that stay honest where every answer is right, or none is, or two sides agree."""

import math

_Z = 1.96


def of_accuracy(accuracy: float, stderr: float, questions: int) -> tuple[float, float]:
    """Wilson's, on as many independent questions as would have this standard error."""
    variance = accuracy * (1 - accuracy)
    count = max(1, variance / stderr**2) if variance and stderr > 1e-9 else questions
    weight = _Z**2 / (count + _Z**2)
    centre = accuracy + (0.5 - accuracy) * weight
    margin = math.sqrt(weight * (1 - weight) * variance + weight**2 / 4)
    return max(0, centre - margin), min(1, centre + margin)


def of_difference(difference: float, stderr: float, questions: int) -> tuple[float, float]:
    """The normal one, but never narrower than the share of disagreements that all could miss."""
    margin = max(_Z * stderr, _Z**2 / (questions + _Z**2))
    return max(-1, difference - margin), min(1, difference + margin)


def for_a_verdict(difference: float, stderr: float, questions: int) -> tuple[float, float]:
    """Wider where few questions differ: as for a sign test, it takes about six to be sure."""
    margin = math.hypot(_Z * stderr, _Z**2 / questions)
    return max(-1, difference - margin), min(1, difference + margin)
