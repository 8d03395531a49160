"""The loss of the choice of format, from a prompt and the formats' openings alone.

It is a mean over the labels of an update, which are drawn before they are dealt to ranks and
micro-batches. So neither those nor TRL's `loss_type` can change it. docs/method.md has the maths.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather, gather_object
from transformers import TrainerCallback

from arm.method.formats import FormatSet
from arm.method.objectives.base import Group, Objective, cosine_decay
from arm.models.chat import Renderer
from arm.training.labels import Label, Labels
from arm.training.openings import openings_of

EXPLORATION = 0.1  # the pull towards an even choice, at the first update
TAG_MASS = 0.1  # keeps probability from leaking to first tokens that open no format
REHEARSAL = 1.0  # the weight of a stored reply's tokens, which keep its format working

Ids = list[list[int]]
Score = Callable[[Ids, Ids], torch.Tensor]  # log-probabilities (rows, tokens) of continuations


def choice_objective(
    logprobs_qf: torch.Tensor, utilities_qf: torch.Tensor, decay: float
) -> torch.Tensor:
    """J = sum(p_f u_f) + decay * EXPLORATION * mean(log p_f) + TAG_MASS * log(sum(P_f)).

    P_f is the probability of format f's opening, and p is P renormalised over the formats.
    """
    log_p_qf, known_qf = logprobs_qf.log_softmax(dim=1), ~utilities_qf.isnan()
    # A format of unknown worth is neither better nor worse than the others are on average.
    among_known_qf = log_p_qf.detach().masked_fill(~known_qf, -math.inf).softmax(dim=1)
    average_q1 = (among_known_qf * utilities_qf).nansum(dim=1, keepdim=True)
    expected_q = (log_p_qf.exp() * torch.where(known_qf, utilities_qf, average_q1)).sum(dim=1)
    regularisers_q = decay * EXPLORATION * log_p_qf.mean(dim=1)
    return expected_q + regularisers_q + TAG_MASS * logprobs_qf.logsumexp(dim=1)


def allow_two_passes(args: Any) -> None:
    """The choice's pass shares a backward with TRL's, which ranks cannot reduce if reentrant."""
    for name in ("gradient_checkpointing_kwargs", "activation_checkpointing_kwargs"):
        if keys := getattr(args, name, None):
            keys["use_reentrant"] = False


def without_openings(batch: dict[str, Any], openings: Ids) -> dict[str, torch.Tensor]:
    """The model did not sample them, so TRL's loss passes over them as over a tool's output."""
    mask = batch["completion_mask"]
    lengths = mask.new_tensor([[len(opening)] for opening in openings])
    sampled = torch.arange(mask.shape[1], device=mask.device) >= lengths
    trained = batch.get("tool_mask", torch.ones_like(mask)) * sampled
    return {"tool_mask": trained, "num_items_in_batch": gather((mask * trained).sum()).sum()}


@dataclass(frozen=True)
class _Replay:
    prompt: list[int]
    utilities: list[float]
    texts: Ids  # after each format's opening: a stored reply in one, and nothing in the others


class Choice(TrainerCallback):
    def __init__(
        self, formats: FormatSet, renderer: Renderer, objective: Objective, decays: bool
    ) -> None:
        self.formats, self.renderer = formats, renderer
        self.objective, self.decays = objective, decays
        self.openings = openings_of(formats, renderer)
        self.labels = Labels()
        self._drawn: list[_Replay] = []

    def keep_labels(
        self,
        batch: dict[str, Any],
        texts: list[str],
        groups: Sequence[Group],
        utilities: Sequence[list[float] | None],
    ) -> None:
        """`batch` and `texts` are this rank's, and the others are of all ranks."""
        padded = zip(batch["prompt_ids"].cpu(), batch["prompt_mask"].bool().cpu(), strict=True)
        prompts = gather_object([ids[real].tolist() for ids, real in padded])
        texts, size = gather_object(texts), len(groups[0].rollouts)
        for start, group, worth in zip(range(0, len(texts), size), groups, utilities, strict=True):
            if worth:
                # A model's own formats are not rehearsed: that would change how it writes.
                kept = texts[start : start + size] if self.formats.marks_answers else []
                self.labels.add(prompts[start], group, worth, kept)

    def loss(self, score: Score, args: Any, state: Any, micro_step: int) -> torch.Tensor:
        """This micro-batch's part. Summed over an update and averaged over ranks, it is whole."""
        accumulated, world = args.gradient_accumulation_steps, args.world_size
        if micro_step % accumulated == 0 or not self._drawn:
            self._draw(args, state)
        part = micro_step % accumulated * world + args.process_index
        mine = self._drawn[part :: accumulated * world]
        # Ranks must run equally many passes, so one with no label runs one that counts for nothing.
        if part - args.process_index >= len(self._drawn):
            return torch.zeros((), device=args.device)
        objective_q, rehearsed = self._scored(score, mine or self._drawn[:1], state)
        tokens = sum(len(text) for replay in self._drawn for text in replay.texts)
        gain = objective_q.sum() / len(self._drawn) + REHEARSAL * rehearsed / max(tokens, 1)
        return -gain * world * bool(mine)  # type: ignore[no-any-return]

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.should_save and self.labels:
            self.labels.save(Path(args.output_dir, f"checkpoint-{state.global_step}"))

    def _draw(self, args: Any, state: Any) -> None:
        rollouts = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        replays = self.objective.replays
        count = math.ceil(replays * rollouts / args.num_generations / args.num_iterations)
        rng = random.Random(f"{args.seed} {state.global_step}")
        self._drawn = [self._replay(label, rng) for label in self.labels.draw(count, rng)]

    def _replay(self, label: Label, rng: random.Random) -> _Replay:
        texts: dict[str, list[int]] = {name: [] for name in self.formats.names}
        wrong_too = self.objective.rehearse_wrong
        if kept := sorted(name for name in label.replies if wrong_too or label.rewards[name] > 0):
            name = rng.choice(kept)
            text = label.replies[name].removeprefix(self.formats[name].prefill)
            texts[name] = [*self.renderer.encode(text), self.renderer.stop_ids[0]]
        utilities = [label.utilities.get(name, math.nan) for name in self.formats.names]
        return _Replay(label.prompt_ids, utilities, list(texts.values()))

    def _scored(
        self, score: Score, replays: Sequence[_Replay], state: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """J of each, and the log-probability of all their stored replies."""
        rows = [
            (replay.prompt, opening + text)
            for replay in replays
            for opening, text in zip(self.openings.ids, replay.texts, strict=True)
        ]
        logps_qft = score(*map(list, zip(*rows, strict=True))).unflatten(0, (len(replays), -1))
        lengths_f1 = logps_qft.new_tensor([[len(opening)] for opening in self.openings.ids])
        in_opening_ft = torch.arange(logps_qft.shape[2], device=logps_qft.device) < lengths_f1
        objective_q = choice_objective(
            self.openings.logprobs(logps_qft * in_opening_ft),
            logps_qft.new_tensor([replay.utilities for replay in replays]),
            cosine_decay(self.decays * state.global_step / state.max_steps),
        )
        return objective_q, (logps_qft * ~in_opening_ft).sum()
