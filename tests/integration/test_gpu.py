"""What only a GPU shows: bfloat16, the hand-over between stages, and DeepSpeed's own kernels."""

from importlib.util import find_spec

import pytest
import torch

from tests.tiny import TINY_RECIPE, results_of, rows_of, weight_gap

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize(
    "flags",
    [
        ["--grpo.objective", "routed", "--num_processes", 1],
        ["--sft.lora.r", 4, "--grpo.lora.r", 4, "--grpo.learning_rate", 1e-2, "--num_processes", 1],
        pytest.param(
            ["--accelerate", "zero3"],
            marks=pytest.mark.skipif(
                not find_spec("deepspeed"), reason="DeepSpeed is not installed"
            ),
        ),
    ],
    ids=["routed", "lora", "zero3"],
)
def test_a_run_on_the_gpu(cli, tiny_model, flags):
    cli(
        "run",
        TINY_RECIPE,
        "--model",
        tiny_model,
        "--sft.max_steps",
        5,
        "--sft.learning_rate",
        1e-4,
        "--data.rl.limit",
        64,
        "--output_dir",
        "run",
        *flags,
    )
    assert weight_gap("run/sft/model", "run/model") > 0
    assert rows_of("run/grpo/metrics.jsonl")[0]["kl"] == pytest.approx(0, abs=1e-3)
    assert results_of("run/eval")[1]["invalid_rate"] < 0.3
