"""Model families: which class loads one, and which ones ARM cannot work with."""

from typing import Any

import transformers
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModelForCausalLM

from arm.errors import UserError
from arm.models import decoding


def model_class(config: Any) -> Any:
    """The class that saved the model, as in TRL. `AutoModelForCausalLM` would unwrap a multimodal
    model, and rename its weights."""
    saved_as = getattr(transformers, (config.architectures or [""])[0], None)
    return saved_as or MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), AutoModelForCausalLM)


def check_trainable(config: Any) -> None:
    family, found = f"A model of type '{config.model_type}'", model_class(config)
    if found is AutoModelForCausalLM and getattr(config, "auto_map", None):
        return  # it brings code of its own
    if config.is_encoder_decoder or not hasattr(found, "generate"):
        raise UserError(f"{family} is no decoder-only language model, which ARM needs.")
    if not (decoding.has_attention(config) or decoding.is_recurrent(config)):
        raise UserError(
            f"{family} keeps a recurrent state of its own, outside transformers' cache, so its "
            "replies cannot be sampled in batches. docs/limits.md lists the families that work."
        )


def check_decodable(config: Any) -> None:
    """For the transformers backend. vLLM has its own list of models."""
    check_trainable(config)
    if not decoding.supports(config):
        kinds = ", ".join(sorted(set(decoding.layer_kinds(config))))
        raise UserError(
            f"The transformers backend cannot batch a model of type '{config.model_type}', whose "
            f"layers are {kinds}. Use the vllm backend."
        )
