"""Adds a LoRA adapter to its base model without losing a small update to rounding.

Most of an RL update is smaller than the gap between two bfloat16 numbers, so rounding to the
nearest gives back the old weight. Saving float32 would not help, since servers round it as they
load. Rounding up or down at random, in proportion, keeps the update on average in every layer.
"""

import warnings
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import AutoConfig

from arm.errors import UserError
from arm.models.families import model_class

_ROWS_AT_ONCE = 4096  # since rounding a whole head would take several gigabytes


def merged_model(start: str, adapter: Path, **loading: Any) -> Any:
    """`loading` goes to `from_pretrained`. The result has its dtype."""
    config = AutoConfig.from_pretrained(start, trust_remote_code=loading.get("trust_remote_code"))
    base = model_class(config).from_pretrained(start, **loading)
    model = _with_adapter(base, adapter)
    head = base.get_output_embeddings()
    if isinstance(head, BaseTunerLayer) and head.weight is base.get_input_embeddings().weight:
        _untie(head.get_base_layer(), base.config)

    generator = torch.Generator().manual_seed(0)
    for layer in model.modules():  # one at a time, so that the model is never whole in float32
        if isinstance(layer, BaseTunerLayer):
            dtypes = {weight: weight.dtype for weight in layer.get_base_layer().parameters()}
            layer.get_base_layer().float()
            layer.merge()
            for weight, dtype in dtypes.items():
                blocks = weight.data.split(_ROWS_AT_ONCE)
                weight.data = torch.cat([round_at_random(b, dtype, generator) for b in blocks])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All adapters are already merged")
        return model.merge_and_unload()  # unlike `unload`, it unties a head that was trained apart


def _untie(head: Any, config: Any) -> None:
    """Or merging into the head would change the embeddings too."""
    head.weight = torch.nn.Parameter(head.weight.clone(), requires_grad=False)
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False


def _with_adapter(base: Any, adapter: Path) -> Any:
    """PEFT only warns of weights that it did not find, and the base would then be exported.

    Those of a vision tower may be missing: they were frozen at zero, and ZeRO-3 does not save them.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = PeftModel.from_pretrained(base, adapter, torch_device="cpu")
    missing = " ".join(str(w.message) for w in caught if "missing adapter keys" in str(w.message))
    of_text = {*base.get_decoder().parameters(), *base.get_output_embeddings().parameters()}
    for name, weight in model.named_parameters():
        if weight in of_text and f"'{name}'" in missing:
            raise UserError(f"The adapter in {adapter} does not fit its model: it lacks {name}.")
    return model


def round_at_random(
    exact: torch.Tensor, dtype: torch.dtype, generator: torch.Generator
) -> torch.Tensor:
    """One of each value's two neighbours in `dtype`, such that the mean is the value."""
    nearest = exact.to(dtype)
    error = exact - nearest
    if not error.any():
        return nearest
    beyond = nearest.nextafter(torch.where(error > 0, torch.inf, -torch.inf).to(dtype))
    chance = error / (beyond.float() - nearest)
    return torch.where(torch.rand(exact.shape, generator=generator) < chance, beyond, nearest)
