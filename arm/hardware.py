"""What this machine offers. Nothing here starts CUDA, which would take GPU memory."""

from typing import Any


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count()  # asks the driver


def cpu_runs_bfloat16(model_config: Any) -> bool:
    """Whether the model is stored in bfloat16 and this CPU has it. Emulating it is very slow."""
    import torch

    features = torch.cpu.get_capabilities()
    native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return native and model_config.dtype in (torch.bfloat16, "bfloat16")
