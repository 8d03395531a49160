"""From a gathered batch of rollouts to its rewards, advantages and logged figures."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from arm.config.recipe import Objective
from arm.errors import UserError
from arm.grading import Verdict, grade
from arm.method.code import executed_answer
from arm.method.formats import Format, parse
from arm.method.rewards import (
    cosine_decay,
    diversity_weights,
    format_utilities,
    group_advantages,
    tag_advantages,
    within_format_advantages,
)
from arm.tasks.messages import question_text

# Routed: how much the choice of tag counts beside the text after it, for each rollout of a group.
TAG_WEIGHT = 4.0


@dataclass(frozen=True)
class Rollout:
    format: Format | None
    valid: bool
    tokens: int
    truncated: bool
    tag_logprob: float  # of its forced tag; used by the routed objective alone


@dataclass
class Scores:
    """One entry a rollout."""

    weights: list[float] = field(default_factory=list)
    advantages: list[float] = field(default_factory=list)
    tag_advantages: list[float] = field(default_factory=list)

    def idle_share(self, rollouts: Sequence[Rollout]) -> float:
        idle = sum(r.tokens for r, a in zip(rollouts, self.advantages, strict=True) if a == 0)
        return idle / sum(rollout.tokens for rollout in rollouts)


def correctness_reward(run_code: bool = False) -> Callable[..., list[float]]:
    """A TRL reward function: 1 if the layout is valid and the answer right, else 0."""

    def verdict(prompt: Any, completion: Any, gold: str, kind: str | None) -> Verdict:
        parsed = parse(completion if isinstance(completion, str) else completion[0]["content"])
        prediction = executed_answer(parsed) if run_code else parsed.answer
        return grade(prediction, gold, kind, question_text(prompt))

    def correctness(
        prompts: list[Any],
        completions: list[Any],
        answer: list[str],
        log_metric: Callable[[str, float], None],
        kind: list[str] | None = None,
        **_: Any,
    ) -> list[float]:
        with ThreadPoolExecutor() as pool:  # sympy and the sandbox work in other processes
            verdicts = list(
                pool.map(verdict, prompts, completions, answer, kind or [None] * len(answer))
            )
        log_metric("grader_gave_up", verdicts.count(Verdict.GAVE_UP) / len(verdicts))
        return [float(found is Verdict.CORRECT) for found in verdicts]

    return correctness


def check_group_size(objective: Objective, group_size: int) -> None:
    if objective.objective == "routed" and group_size % len(Format):
        raise UserError("The routed objective needs `num_generations` to be a multiple of 4.")


def score_groups(
    rollouts: Sequence[Rollout],
    rewards: Sequence[float],
    group_size: int,
    objective: Objective,
    step: int,
    total_steps: int,
) -> Scores:
    """Groups are contiguous. Routed groups cycle through the formats, in their own order."""
    scores = Scores()
    for start in range(0, len(rollouts), group_size):
        group, earned = rollouts[start : start + group_size], rewards[start : start + group_size]
        formats = [rollout.format for rollout in group]
        ada = objective.objective == "ada_grpo"
        weights = diversity_weights(formats, step, total_steps) if ada else [1.0] * group_size
        scores.weights += weights
        if objective.objective != "routed":
            scores.advantages += group_advantages(
                [w * r for w, r in zip(weights, earned, strict=True)]
            )
            continue

        scores.advantages += within_format_advantages(earned, formats)
        lengths = [rollout.tokens for rollout in group]
        utilities = format_utilities(earned, formats, lengths, objective.token_price)
        logprobs = [rollout.tag_logprob for rollout in group[: len(Format)]]
        by_tag = tag_advantages(utilities, logprobs, cosine_decay(step, total_steps))
        # Rollouts with one tag share those tokens, so the first four carry it for the whole group.
        scores.tag_advantages += [TAG_WEIGHT * group_size * advantage for advantage in by_tag]
        scores.tag_advantages += [0.0] * (group_size - len(Format))
    return scores


def format_metrics(rollouts: Sequence[Rollout], rewards: Sequence[float]) -> dict[str, float]:
    """The keys never vary, or ranks would disagree. An invalid rollout is no use of a format."""
    metrics = {
        "accuracy": _mean(rewards),
        "invalid": _mean([not rollout.valid for rollout in rollouts]),
    }
    for format in Format:
        rows = [
            i for i, rollout in enumerate(rollouts) if rollout.valid and rollout.format is format
        ]
        metrics[f"formats/{format}/share"] = len(rows) / len(rollouts)
        metrics[f"formats/{format}/accuracy"] = _mean([rewards[i] for i in rows])
        metrics[f"formats/{format}/length"] = _mean([rollouts[i].tokens for i in rows])
    if any(rollout.tag_logprob for rollout in rollouts):
        # Routed rollouts are forced into equal shares; what the policy would choose says more.
        for format in Format:
            chances = [math.exp(r.tag_logprob) for r in rollouts if r.format is format]
            metrics[f"formats/{format}/share"] = _mean(chances)
    return metrics


def _mean(values: Sequence[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return sum(known) / len(known) if known else math.nan
