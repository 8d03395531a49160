"""How far RL has moved a thinking model's text, apart from its choice.

Before the first update, the model answers a few questions in each format. At the end, the same
tokens are scored again, which estimates KL(start || end) for a token.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import TrainerCallback

from arm.store.files import SCHEMA_VERSION, read_jsonl, write_jsonl
from arm.store.rows import QuestionRow
from arm.training import rollouts

logger = logging.getLogger(__name__)

MOST_QUESTIONS = 8
_FIRST_TOKENS = 512  # of a reply, after its opening


class Drift(TrainerCallback):
    def __init__(self, trainer: Any, rows: Sequence[QuestionRow], file: Path) -> None:
        """`file` keeps the starting model's replies, for a run that resumes."""
        self.trainer, self.rows, self.file = trainer, rows, file
        self._probes = list(read_jsonl(file))

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step or self._probes:
            return
        trainer, count = self.trainer, len(self.rows)
        formats = [format for format in trainer.formats for _ in range(count)]
        prompts = [trainer.prompt_ids(row["prompt"]) for row in self.rows] * len(trainer.formats)
        tags = list(map(trainer.choice.openings.forcing, formats))
        with rollouts.aside(trainer):
            replies = gather_object([trainer.forced_replies(prompts, tags)])[
                0
            ]  # alike on all ranks
        self._probes = [
            {
                "schema_version": SCHEMA_VERSION,
                "format": format.name,
                "prompt_ids": prompt + reply[: len(tag)],
                "reply_ids": reply[len(tag) :][:_FIRST_TOKENS],
            }
            for format, prompt, tag, reply in zip(formats, prompts, tags, replies, strict=True)
        ]
        for probe, logprobs in zip(self._probes, self._logprobs(), strict=True):
            probe["logprobs"] = logprobs.tolist()
        if args.should_save:
            write_jsonl(self.file, self._probes)

    def measure(self) -> dict[str, float]:
        """In nats a token, by format. Every rank must call this."""
        terms = defaultdict(list)
        for probe, now_t in zip(self._probes, self._logprobs(), strict=True):
            change_t = now_t - torch.tensor(probe["logprobs"])
            terms[probe["format"]].append(change_t.expm1() - change_t)  # never negative
        drift = {name: torch.cat(own).mean().item() for name, own in terms.items()}
        for name, nats in drift.items():
            logger.info("The text of %s has drifted by %.2g nats a token.", name, nats)
        return drift

    @torch.no_grad()
    def _logprobs(self) -> list[torch.Tensor]:
        trainer = self.trainer
        with rollouts.aside(trainer):
            return [
                rollouts.continuation_logps(
                    trainer, trainer.model, [probe["prompt_ids"]], [probe["reply_ids"]]
                )[0]
                .float()
                .cpu()
                for probe in self._probes
            ]
