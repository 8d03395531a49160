"""Holds a thinking model's text to the starting model's, while only its choice is trained.

TRL estimates its KL term from the sampled tokens. That is blind to probability which leaks from a
sure token to the rest, until one of them is drawn. This term is exact, over the whole vocabulary.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from trl.trainer.utils import use_adapter

Ids = list[list[int]]
MOST_TOKENS = 1024  # of a micro-batch, since each takes a vocabulary's worth of memory


def columns(batch: dict[str, Any], openings: Ids, empty_block: list[int]) -> dict[str, Any]:
    """All is held but the empty block, which the choice's loss has to make likelier."""
    mask_bt = batch["completion_mask"]
    free_b1 = mask_bt.new_tensor([[len(ids) * (ids == empty_block)] for ids in openings])
    held_bt = mask_bt * (torch.arange(mask_bt.shape[1], device=mask_bt.device) >= free_b1)
    return {"held": held_bt, "reply_length": mask_bt.sum(dim=1)}


def text_divergence(trainer: Any, model: Any, batch: dict[str, Any]) -> torch.Tensor:
    """KL(start || now) in nats a token, on the tokens of `batch["held"]`, or a sample of them."""
    width = int(batch["reply_length"].max())
    replies_bt, held_bt = batch["completion_ids"][:, :width], batch["held"][:, :width]
    real_bt = torch.arange(width, device=held_bt.device) < batch["reply_length"][:, None]
    places = _sampled_places(held_bt)
    inputs = {
        "input_ids": torch.cat([batch["prompt_ids"], replies_bt], dim=1),
        "attention_mask": torch.cat([batch["prompt_mask"], real_bt], dim=1),
        "logits_to_keep": places + batch["prompt_ids"].shape[1] - 1,
        "use_cache": False,
    }
    fork = trainer.choice.openings.fork

    def log_probabilities(of: Any) -> torch.Tensor:
        """At the fork they are given that the model thinks, which leaves the choice free."""
        logits_btv = of(**inputs).logits.to(torch.float32, copy=True)
        logits_btv[:, places == fork.position, fork.no_think] = -1e4
        return logits_btv.log_softmax(dim=-1)  # type: ignore[no-any-return]

    reference = trainer.model if trainer.ref_model is None else trainer.ref_model
    with torch.no_grad(), _adapter_off(trainer):
        start = log_probabilities(reference)
    now = log_probabilities(model)
    nats_bt = (start.exp() * (start - now)).sum(dim=-1) * held_bt[:, places]
    return nats_bt.sum() / held_bt[:, places].sum().clamp(min=1)  # type: ignore[no-any-return]


def _sampled_places(held_bt: torch.Tensor) -> torch.Tensor:
    """Every reply weighs the same, so that a brief one is not lost beside a long one."""
    weights_t = (held_bt / held_bt.sum(dim=1, keepdim=True).clamp(min=1)).sum(dim=0)
    count = min(len(weights_t), max(MOST_TOKENS // len(held_bt), 1))
    return torch.multinomial(weights_t + 1e-9, count)


def _adapter_off(trainer: Any) -> AbstractContextManager[Any]:
    """As in TRL: without a reference model, the reference is the model without its new adapter."""
    if trainer.ref_model is not None:
        return nullcontext()
    model = trainer.accelerator.unwrap_model(trainer.model)
    return use_adapter(model, "ref" if "ref" in model.peft_config else None)  # type: ignore[no-any-return]
