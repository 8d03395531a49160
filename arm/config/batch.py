"""Keeps a training stage's batch the same on another number of processes.

TRL's keys count rows on each device, so left alone, twice the GPUs would mean twice the batch and
half the updates. Here `keys` is a recipe's `sft` or `grpo` section.
"""

import math
from typing import Any

PER_DEVICE, ACCUMULATED = "per_device_train_batch_size", "gradient_accumulation_steps"
_OPTIONAL = ("steps_per_generation", "generation_batch_size")
KEYS = (PER_DEVICE, ACCUMULATED, *_OPTIONAL)


def totals(keys: dict[str, Any], processes: int) -> tuple[int, int]:
    """Rows of an update, and of a step of rollouts, over all processes."""
    together = keys.get(PER_DEVICE, 8) * processes
    update = together * keys.get(ACCUMULATED, 1)
    by_steps = together * (keys.get("steps_per_generation") or 0)
    return update, keys.get("generation_batch_size") or by_steps or update


def divisible_among(keys: dict[str, Any], processes: int) -> int:
    """Every number of processes that divides this one can keep the batch."""
    return math.gcd(*totals(keys, processes))


def spread(keys: dict[str, Any], old: int, new: int) -> dict[str, Any]:
    """The same totals on `new` processes. No device gets more rows at once than it had."""
    update, step = totals(keys, old)
    share = divisible_among(keys, old) // new
    per_device = max(n for n in range(1, keys.get(PER_DEVICE, 8) + 1) if share % n == 0)
    changed = {PER_DEVICE: per_device, ACCUMULATED: update // (per_device * new)}
    if keys.get("steps_per_generation"):
        changed["steps_per_generation"] = step // (per_device * new)
    return keys | changed


def is_well_formed(keys: dict[str, Any]) -> bool:
    """If not, the check of TRL's keys names the mistake."""
    given = [keys.get(key, 1) for key in (PER_DEVICE, ACCUMULATED)]
    given += [keys[key] for key in _OPTIONAL if keys.get(key) is not None]
    return all(isinstance(value, int) and value > 0 for value in given)


def holds_whole_groups(keys: dict[str, Any]) -> bool:
    """Whether one process with these keys could take a step of RL."""
    group = keys.get("num_generations", 8)
    return not isinstance(group, int) or totals(keys, 1)[1] % max(group, 1) == 0
