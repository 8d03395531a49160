"""Lets a LoRA adapter make one token likelier by itself, through its row of the model's head.

The layers alone cannot. A token that was added late, as `</think>` was, may have nearly the row of
hundreds of others, the end of the reply among them, and whatever lifts one lifts them all.
"""

from functools import partial

import torch
from peft import PeftModel
from peft.tuners import lora

# Under Adam the row learns this many times as fast as the layers. A closing may begin 25 nats down.
_PACE = 50


@torch.no_grad()
def add_row(model: PeftModel, token: int) -> None:
    """Extend the adapter to the head. Only the model's own forward pass then gives its logits."""
    adapter, config = model.active_adapter, model.active_peft_config
    if not isinstance(head := model.get_output_embeddings(), torch.nn.Linear):
        return  # `modules_to_save` trains all of it
    name = next(name for name, own in model.get_base_model().named_modules() if own is head)
    dtype = next(weight.dtype for weight in model.parameters() if weight.requires_grad)
    layer = lora.Linear(head, adapter, config, config.r, config.lora_alpha)
    a, b = layer.lora_A[adapter].to(dtype), layer.lora_B[adapter].to(dtype)
    # A's first row is what the token's row gains. The other tokens' shares of it stay near zero.
    a.weight.zero_()
    b.weight.zero_()[token, 0] = _PACE / layer.scaling[adapter]
    model.get_base_model().set_submodule(name, layer)

    targets = config.target_modules
    config.target_modules = f"{targets}|{name}" if isinstance(targets, str) else {*targets, name}
    # PEFT would copy the whole head into every checkpoint.
    model.save_pretrained = partial(model.save_pretrained, save_embedding_layers=False)  # type: ignore[method-assign]
