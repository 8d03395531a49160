"""How far training has moved a thinking model's text, apart from its choice.

Before the first update, the model reads a few of its own replies in each format. At every token,
its likeliest next tokens are noted, and at the end compared: KL(start || end), with all other
tokens in one bin. The sampled token alone would miss what leaks from a sure one.
"""

import logging
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

import torch
from transformers import TrainerCallback

from arm.method.formats.base import FormatSet
from arm.store.files import SCHEMA_VERSION, read_jsonl, write_jsonl
from arm.training.speed.passes import Passes
from arm.training.text_kl import Held

logger = logging.getLogger(__name__)

_MOST_QUESTIONS = 4
FIRST_TOKENS = 256  # of a reply, after its opening
_LIKELIEST = 20
_DERAILED = 1.0  # nats at one token: the reply then most likely takes another turn


T = TypeVar("T")


def probed(
    formats: FormatSet, questions: Sequence[T], seed: int, most: int = _MOST_QUESTIONS
) -> list[T]:
    """The questions to measure it on. None where SFT taught the formats: that text is to change."""
    count = 0 if formats.taught_by_sft else min(_MOST_QUESTIONS, most, len(questions))
    return random.Random(seed).sample(questions, count)


class Drift(TrainerCallback):
    def __init__(
        self, passes: Passes, replies: Callable[[], Iterable[tuple[str, Held]]], file: Path
    ) -> None:
        """`replies` gives them with their formats. `file` keeps them, for a run that resumes."""
        self.passes, self.replies, self.file = passes, replies, file
        self._probes = list(read_jsonl(file))

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step or self._probes:
            return
        for format, held in self.replies():
            text = held.text[:FIRST_TOKENS]
            probe = {"format": format, "prompt_ids": held.before, "reply_ids": text}
            probe["free"] = [[at, held.closing] for at in held.pauses if at < len(text)]
            top = self._next_tokens(held.before_at_the_start, probe)[0].topk(_LIKELIEST)
            probe |= {"likeliest": top.indices.tolist(), "probabilities": top.values.tolist()}
            self._probes.append({"schema_version": SCHEMA_VERSION} | probe)
        if args.should_save and self._probes:
            write_jsonl(self.file, self._probes)

    def summary(self) -> dict[str, Any]:
        """Return the nats a token in each format, and any warnings. Every rank must call it."""
        terms = defaultdict(list)
        for probe in self._probes:
            now_tv, goes_on_t = self._next_tokens(probe["prompt_ids"], probe)
            now_tk = now_tv.gather(1, torch.tensor(probe["likeliest"]))
            then, now = map(_with_the_rest, (torch.tensor(probe["probabilities"]), now_tk))
            terms[probe["format"]].append(goes_on_t * (then * (then / now).log()).sum(dim=1))
        drift = {name: torch.cat(own).mean().item() for name, own in terms.items()}
        for name, nats in drift.items():
            logger.info("KL from the starting model in %s replies: %.2g nats a token.", name, nats)
        # One token is enough to spoil an answer, and hardly shows in the mean of a long reply.
        worst = {name: fmean(reply.max().item() for reply in own) for name, own in terms.items()}
        warnings = [
            f"Training may have broken {name}: somewhere in a typical reply, the model now "
            f"predicts very different text (KL of {nats:.1f} nats). Raise `beta`, or lower "
            "`learning_rate`."
            for name, nats in worst.items()
            if nats > _DERAILED
        ]
        return {"drift": drift, "warnings": warnings} if drift else {"warnings": []}

    @torch.no_grad()
    def _next_tokens(
        self, before: list[int], probe: dict[str, Any]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return (tokens, vocabulary) of probabilities given that the model does not stop thinking
        at a pause, which is what is trained, and at each token the chance that it does not.
        """
        text = probe["reply_ids"]
        places = list(range(len(before) - 1, len(before) + len(text) - 1))
        self.passes.model.eval()
        logits_tv = self.passes.logits([before + text], [places])
        self.passes.model.train()
        whole_t = logits_tv.logsumexp(dim=-1)
        for at, closing in probe.get("free", []):
            logits_tv[at, closing] = -torch.inf
        return logits_tv.softmax(dim=-1).cpu(), (logits_tv.logsumexp(dim=-1) - whole_t).exp().cpu()


def _with_the_rest(probabilities_tk: torch.Tensor) -> torch.Tensor:
    known_tk = probabilities_tk.double()
    return torch.cat([known_tk, 1 - known_tk.sum(dim=1, keepdim=True)], dim=1).clamp(min=1e-7)
