"""SFT: teach the four formats, with the loss on the completion only."""

import logging
from collections import Counter
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import AutoConfig
from trl import SFTTrainer

from arm.config.recipe import Recipe
from arm.errors import UserError
from arm.files import read_jsonl
from arm.models.chat import Renderer
from arm.models.decoding import context_length
from arm.models.hardware import is_main_rank
from arm.store.run_folder import RunFolder
from arm.training.config import build_config, lora_config, trl_keys
from arm.training.export import export, model_card
from arm.training.resumable import fit
from arm.training.scratch import save_new_model

logger = logging.getLogger(__name__)
Rows = list[dict[str, Any]]


def train_sft(recipe: Recipe) -> dict[str, Any]:
    assert recipe.sft is not None
    run = RunFolder(recipe)
    pretrained = AutoConfig.from_pretrained(recipe.model) if isinstance(recipe.model, str) else None
    keys = trl_keys(recipe, "sft", pretrained)
    rows, held_out = list(read_jsonl(run.sft_rows)), list(read_jsonl(run.validation_rows))
    keys.setdefault("eval_strategy", "epoch" if held_out else "no")
    if not keys.get("packing"):  # the rows are tokenized below, and TRL must not cut them
        keys.setdefault("dataset_kwargs", {"skip_prepare_dataset": True})
    start = recipe.model if isinstance(recipe.model, str) else str(run.stage("sft") / "initial")
    # Before the config is built: from then on, ZeRO-3 makes every new model a job for all ranks.
    if isinstance(recipe.model, dict) and is_main_rank():
        save_new_model(recipe.model, rows, recipe.seed, Path(start))
    config = build_config("sft", keys, run.checkpoints("sft"))
    config.distributed_state.wait_for_everyone()

    renderer = Renderer.load(start)
    renderer.adapt_for_training()

    limit = length_limit(config.max_length, AutoConfig.from_pretrained(start))
    examples, dropped = tokenize(rows, renderer, limit)
    validation = tokenize(held_out, renderer, limit, every_format=False)[0]
    trainer = SFTTrainer(
        start,
        args=config,
        train_dataset=Dataset.from_list(examples),
        eval_dataset=Dataset.from_list(validation) if validation else None,
        processing_class=renderer.tokenizer,
        peft_config=lora_config(recipe.sft),
    )
    logger.info("SFT on %d rows.", len(examples))
    fit(trainer, run.metrics("sft"))
    export(trainer, renderer, start, run.sft_model, model_card(recipe, "sft"))
    return {"rows": len(examples), "dropped_too_long": dropped}


def length_limit(max_length: int | None, model_config: Any) -> int:
    context = context_length(model_config)
    return min(max_length or context, context)


def tokenize(
    rows: Rows, renderer: Renderer, limit: int, every_format: bool = True
) -> tuple[Rows, dict[str, int]]:
    """Token ids and labels, and how many rows of each format were too long. None is cut."""
    examples: Rows = []
    dropped: Counter[str] = Counter()
    for row in rows:
        prompt = renderer.prompt_ids(row["prompt"])
        reply = [*renderer.encode(row["completion"][0]["content"]), renderer.stop_ids[0]]
        if len(prompt) + len(reply) > limit:
            dropped[row["format"]] += 1
        else:
            examples.append({"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply})
    for format, count in dropped.items():
        if every_format and count == sum(row["format"] == format for row in rows):
            raise UserError(
                f"Every {format} row is longer than {limit} tokens, so the model could not learn "
                "that format. Raise `sft.max_length`, or use a model with a longer context."
            )
        logger.warning("Dropped %d %s rows of over %d tokens.", count, format, limit)
    return examples, dict(dropped)
