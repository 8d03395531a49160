"""What training would do, worked out without weights, and the mistakes that would stop it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from transformers import AutoConfig

from arm.config.recipe import Recipe
from arm.errors import UserError
from arm.models import families
from arm.models.backends import vllm_is_usable
from arm.models.chat import Renderer
from arm.models.decoding import context_length
from arm.training.config import build_config, check_keys, lora_config, trl_keys
from arm.training.grpo import completion_limit, questions_per_step, schedule, short_prompts
from arm.training.reward import check_group_size
from arm.training.scratch import new_config, new_renderer
from arm.training.sft import Rows, length_limit, tokenize

_HARDWARE_KEYS = ("bf16", "fp16", "tf32", "deepspeed", "fsdp", "fsdp_config")


def check_settings(recipe: Recipe, processes: int) -> None:
    """Every mistake that the recipe alone can show."""
    check_keys(recipe)
    for stage in ("sft", "grpo"):
        if section := getattr(recipe, stage):
            _as_one_process(recipe, stage, processes)
            lora_config(section)
    if recipe.grpo:
        config = _as_one_process(recipe, "grpo", processes)
        check_group_size(recipe.grpo, config.num_generations)
        _check_tensor_parallel(config, processes)
        if config.eval_strategy != "no":
            raise UserError(
                "'grpo.eval_strategy' cannot be set: the `eval` stage does the evaluating."
            )


def _check_tensor_parallel(config: Any, processes: int) -> None:
    """TRL would find this only as RL starts, after SFT."""
    size = config.vllm_tensor_parallel_size
    if config.use_vllm and config.vllm_mode == "colocate" and processes % size:
        raise UserError(
            f"`grpo.vllm_tensor_parallel_size` is {size}, which does not divide {processes} "
            "process(es). Change one of them."
        )


def check_family(recipe: Recipe) -> None:
    """A model that is out of reach passes: loading it will say why."""
    if not isinstance(recipe.model, str):
        return
    try:
        config = AutoConfig.from_pretrained(recipe.model, trust_remote_code=False)
    except (OSError, ValueError):
        return
    families.check_trainable(config)
    backend = recipe.eval.backend if recipe.eval and not recipe.eval.base_url else None
    if backend == "transformers" or (backend == "auto" and not vllm_is_usable()):
        families.check_decodable(config)


def missing_packages(recipe: Recipe) -> list[str]:
    wanted = {
        "deepspeed": "zero" in (recipe.accelerate or ""),
        "vllm": (recipe.grpo and recipe.grpo.trl.get("use_vllm"))
        or (recipe.eval and recipe.eval.backend == "vllm"),
    }
    return [name for name, needed in wanted.items() if needed and find_spec(name) is None]


@dataclass
class ModelPlan:
    config: Any
    lines: list[str]
    rl_rows: Rows  # those that fit
    longest: dict[str, int]  # the tokens of an SFT row, and of an RL prompt


def describe_model(recipe: Recipe, sft_rows: Rows, rl_rows: Rows) -> ModelPlan:
    """Rows may be missing, where data is out of reach."""
    longest: dict[str, int] = {}
    if isinstance(recipe.model, str):
        renderer = Renderer.load(recipe.model)
        model_config = AutoConfig.from_pretrained(recipe.model)
    else:
        renderer = new_renderer(sft_rows)
        model_config = new_config(recipe.model, renderer)
    renderer.adapt_for_training()
    context = context_length(model_config)
    stops = renderer.tokenizer.convert_ids_to_tokens(renderer.stop_ids)
    lines = [f"context of {context} tokens; stop tokens {stops}"]
    for row in (sft_rows or rl_rows)[:1]:
        lines.append(f"sample prompt: {renderer.prompt_text(row['prompt'])!r}")
    if recipe.sft and sft_rows:
        lines.append(f"sample completion: {sft_rows[0]['completion'][0]['content'] + stops[0]!r}")
        limit = length_limit(trl_keys(recipe, "sft")["max_length"], model_config)
        examples, _ = tokenize(sft_rows, renderer, limit)
        longest["sft"] = max(len(example["input_ids"]) for example in examples)
    if recipe.grpo:
        wanted = recipe.grpo.max_prompt_length
        rl_rows, longest["grpo"] = short_prompts(rl_rows, renderer, wanted, context)
        completion_limit(
            trl_keys(recipe, "grpo")["max_completion_length"], longest["grpo"], context
        )
    return ModelPlan(model_config, lines, rl_rows, longest)


def describe_sft(recipe: Recipe, processes: int, rows: int | None) -> Iterator[str]:
    config = _as_one_process(recipe, "sft", processes)
    yield _batch_arithmetic(config, processes, "rows")
    if config.max_steps > 0:
        yield f"{config.max_steps} updates"
    elif rows is not None:
        per_update = config.per_device_train_batch_size * config.gradient_accumulation_steps
        yield f"{math.ceil(math.ceil(rows / per_update) * config.num_train_epochs)} updates"


def describe_grpo(recipe: Recipe, processes: int, questions: int | None) -> Iterator[str]:
    config = _as_one_process(recipe, "grpo", processes)
    per_step = questions_per_step(config)
    updates_per_step = (
        config.steps_per_generation * config.num_iterations / config.gradient_accumulation_steps
    )
    yield f"rollouts from {'vLLM' if config.use_vllm else 'transformers'}, on this machine"
    yield (
        f"a step samples {per_step} questions x {config.num_generations} rollouts, "
        f"for {updates_per_step:g} update(s)"
    )
    yield _batch_arithmetic(config, processes, "rollouts")
    if questions is not None:
        yield "T = {} rollout steps, {} updates".format(*schedule(config, questions))


def _as_one_process(recipe: Recipe, stage: str, processes: int) -> Any:
    """TRL checks the batch arithmetic itself, if one process is given the batches of all."""
    keys = {
        key: value for key, value in trl_keys(recipe, stage).items() if key not in _HARDWARE_KEYS
    }
    keys["per_device_train_batch_size"] = keys.get("per_device_train_batch_size", 8) * processes
    return build_config(stage, keys | {"bf16": False, "use_cpu": True}, Path(gettempdir()))


def _batch_arithmetic(config: Any, processes: int, unit: str) -> str:
    together, accumulated = config.per_device_train_batch_size, config.gradient_accumulation_steps
    return (
        f"an update takes {together // processes} a device x {processes} process(es) x "
        f"{accumulated} accumulated = {together * accumulated} {unit}"
    )
