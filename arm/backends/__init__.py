"""Text generation over transformers, vLLM or an OpenAI-compatible server."""

import logging
from importlib.util import find_spec
from typing import Any

from arm.backends.protocol import Backend
from arm.errors import UserError, unknown

BACKENDS = ("auto", "transformers", "vllm", "openai")

logger = logging.getLogger(__name__)


def vllm_is_usable() -> bool:
    import torch

    return find_spec("vllm") is not None and torch.cuda.is_available()


def load_backend(
    model: str, name: str = "auto", base_url: str | None = None, **options: Any
) -> Backend:
    """`auto` is the server at `base_url`, else vLLM where it has a GPU, else transformers."""
    if name not in BACKENDS:
        raise unknown("backend", name, BACKENDS)
    if name == "auto":
        name = "openai" if base_url else "vllm" if vllm_is_usable() else "transformers"
    if base_url and name != "openai":
        raise UserError(f"base_url names a server, but the backend '{name}' runs a local model.")
    logger.info("Generating with %s: %s", name, model)

    if name == "openai":
        from arm.backends.remote import OpenAIBackend

        return OpenAIBackend(model, base_url, **options)
    if name == "vllm":
        if find_spec("vllm") is None:
            raise UserError("vLLM is not installed. Install ARM with its `vllm` extra.")
        from arm.backends.vllm_engine import VLLMBackend

        return VLLMBackend(model, **options)
    from arm.backends.local import TransformersBackend

    return TransformersBackend(model, **options)
