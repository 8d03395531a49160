"""How far RL has moved a thinking model's text, apart from its choice.

Before the first update, the model answers a few questions in each format. At every token of those
replies, its likeliest next tokens are noted, and at the end compared: KL(start || end), with all
other tokens in one bin. The sampled token alone would miss what leaks from a sure one.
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

MOST_QUESTIONS = 4
_FIRST_TOKENS = 256  # of a reply, after its opening
_LIKELIEST = 20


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
            own = trainer.forced_replies(prompts, tags, _FIRST_TOKENS)
        replies = gather_object([own])[0]  # the first rank's, so that all measure the same
        self._probes = [
            {
                "schema_version": SCHEMA_VERSION,
                "format": format.name,
                "prompt_ids": prompt + reply[: len(tag)],
                "reply_ids": reply[len(tag) :][:_FIRST_TOKENS],
            }
            for format, prompt, tag, reply in zip(formats, prompts, tags, replies, strict=True)
        ]
        for probe in self._probes:
            top = self._next_tokens(probe).topk(_LIKELIEST)
            probe |= {"likeliest": top.indices.tolist(), "probabilities": top.values.tolist()}
        if args.should_save:
            write_jsonl(self.file, self._probes)

    def measure(self) -> dict[str, float]:
        """In nats a token, by format. Every rank must call this."""
        terms = defaultdict(list)
        for probe in self._probes:
            now_tk = self._next_tokens(probe).gather(1, torch.tensor(probe["likeliest"]))
            then, now = map(_with_the_rest, (torch.tensor(probe["probabilities"]), now_tk))
            terms[probe["format"]].append((then * (then / now).log()).sum(dim=1))
        drift = {name: torch.cat(own).mean().item() for name, own in terms.items()}
        for name, nats in drift.items():
            logger.info("The text of %s has drifted by %.2g nats a token.", name, nats)
        return drift

    @torch.no_grad()
    def _next_tokens(self, probe: dict[str, Any]) -> torch.Tensor:
        """(tokens of the reply, vocabulary), of probabilities."""
        trainer, reply = self.trainer, probe["reply_ids"]
        ids = torch.tensor([probe["prompt_ids"] + reply[:-1]], device=trainer.accelerator.device)
        with rollouts.aside(trainer):
            logits = trainer.model(input_ids=ids, logits_to_keep=len(reply), use_cache=False).logits
        return logits[0].float().softmax(dim=-1).cpu()  # type: ignore[no-any-return]


def _with_the_rest(probabilities_tk: torch.Tensor) -> torch.Tensor:
    known_tk = probabilities_tk.double()
    return torch.cat([known_tk, 1 - known_tk.sum(dim=1, keepdim=True)], dim=1).clamp(min=1e-7)
