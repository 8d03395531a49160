"""Saves a trained model so that plain transformers and stock vLLM load it and let it stop."""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from peft import PeftModel
from safetensors import safe_open
from safetensors.torch import save_file
from transformers import GenerationConfig, Trainer
from transformers.integrations.deepspeed import (
    is_deepspeed_zero3_enabled,
    unset_hf_deepspeed_config,
)
from transformers.utils import GENERATION_CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from arm.errors import UserError
from arm.models.chat import Renderer
from arm.models.saved import default_sampling, model_file, save_formats
from arm.store.files import write_text
from arm.training.export.merge import merged_model
from arm.training.job import TrainingJob

logger = logging.getLogger(__name__)

# vLLM will not load a multimodal model without these, even for text.
_PROCESSOR_FILES = (
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
)


def export(trainer: Trainer, renderer: Renderer, start: str, job: TrainingJob) -> None:
    """`start` is the model that training began with. Every rank must call this."""
    trainer.model.config.use_cache = True
    lora = isinstance(trainer.model, PeftModel)
    folder, adapter = job.folder.model, job.folder.adapter
    # Under ZeRO-3, transformers would undo renamings that it never made, and spoil these names.
    multimodal = trainer.model.config.get_text_config() is not trainer.model.config
    at_risk = multimodal and not lora and is_deepspeed_zero3_enabled()
    with saving_own_names(trainer.model) if at_risk else nullcontext():
        trainer.save_model(str(adapter if lora else folder))  # gathers ZeRO-3's shards
    if trainer.args.should_save:
        if lora:
            unset_hf_deepspeed_config()  # or loading would wait for the other ranks to shard it
            if trainer.args.use_cpu and not trainer.is_deepspeed_enabled:
                trainer.model.to("meta")  # or memory would have to hold the model twice
            _save_merged(start, adapter, folder, trainer.args.model_init_kwargs)
        if not any(folder.glob("*.safetensors")):
            raise UserError(
                "DeepSpeed kept the weights sharded. Set `zero3_save_16bit_model: true`."
            )
        (folder / "training_args.bin").unlink(missing_ok=True)
        _copy_unused_weights(trainer.model, start, folder)
        for name in _PROCESSOR_FILES:
            if file := model_file(start, name):
                shutil.copyfile(file, folder / name)
        renderer.tokenizer.save_pretrained(folder)
        save_formats(job.formats, folder)
        export_generation_config(renderer, start, job)
        write_text(folder / "README.md", job.card, public=True)
        follow_umask(folder)
        follow_umask(adapter)
        logger.info("The model after %s is in %s", job.settings.stage, folder)
    trainer.accelerator.wait_for_everyone()


@contextmanager
def saving_own_names(model: Any) -> Iterator[None]:
    """Weights are saved under their names in the model, not under their names on the Hub."""
    save = model.save_pretrained
    model.save_pretrained = partial(save, save_original_format=False)
    try:
        yield
    finally:
        model.save_pretrained = save


def _save_merged(start: str, adapter: Path, folder: Path, loading: dict[str, Any]) -> None:
    merged = merged_model(start, adapter, **loading)
    allow_saving(merged)
    merged.save_pretrained(folder)


def _copy_unused_weights(model: Any, start: str, folder: Path) -> None:
    """Weights that transformers does not load, but vLLM can: Qwen3.5's speculative head."""
    unused = "|".join(model._keys_to_ignore_on_load_unexpected or [])
    saved, weights = weight_files(str(folder)), {}
    prefix = f"{model.base_model_prefix}."  # GPT-2's checkpoints leave it out
    for name, file in weight_files(start).items() if unused else ():
        if re.search(unused, name) and not {name, prefix + name} & saved.keys():
            with safe_open(model_file(start, file), "pt") as stored:
                weights[name] = stored.get_tensor(name)
    if not weights:
        return
    save_file(weights, folder / "model-untrained.safetensors", {"format": "pt"})
    if (folder / SAFE_WEIGHTS_NAME).exists():  # a file of this name would hide the index
        trained = (folder / SAFE_WEIGHTS_NAME).replace(folder / "model-trained.safetensors")
        saved = dict.fromkeys(saved, trained.name)
    files = saved | dict.fromkeys(weights, "model-untrained.safetensors")
    index = json.dumps({"metadata": {}, "weight_map": files})
    write_text(folder / SAFE_WEIGHTS_INDEX_NAME, index, public=True)


def weight_files(model: str) -> dict[str, str]:
    """Return the name of the file that holds each weight."""
    if file := model_file(model, SAFE_WEIGHTS_NAME):
        with safe_open(file, "pt") as stored:
            return dict.fromkeys(stored.keys(), SAFE_WEIGHTS_NAME)
    index = model_file(model, SAFE_WEIGHTS_INDEX_NAME)
    return json.loads(index.read_bytes())["weight_map"] if index else {}


def follow_umask(folder: Path) -> None:
    """Give the weights the mode of any new file. safetensors leaves them to their owner alone."""
    umask = os.umask(0o077)  # it can be read only by setting it
    os.umask(umask)
    for file in folder.glob("*.safetensors"):
        file.chmod(0o666 & ~umask)


class _Lenient(GenerationConfig):
    def validate(self, strict: bool = False, *arguments: Any, **keywords: Any) -> None:
        super().validate(False, *arguments, **keywords)


def allow_saving(model: Any) -> None:
    """Let a model be saved with any generation config that it could be loaded with.

    transformers refuses to save a setting that `generate` would ignore, such as a temperature
    without `do_sample`. Servers do use it, so it is neither dropped nor changed.
    """
    if type(model.generation_config) is GenerationConfig:
        model.generation_config.__class__ = _Lenient  # in place, since PEFT's wrappers share it


def export_generation_config(renderer: Renderer, start: str, job: TrainingJob) -> None:
    own = model_file(start, GENERATION_CONFIG_NAME)
    if own and not job.formats.taught_by_sft:  # a thinking model stays as its makers set it
        shutil.copyfile(own, job.folder.model / GENERATION_CONFIG_NAME)
        return
    # A base model's sampling and length limit would silently apply under vLLM, so SFT drops them.
    # A later stage keeps the sampling with which its starting model is measured.
    sampling = {} if job.settings.stage == "sft" else default_sampling(start)
    stopping = {"eos_token_id": renderer.stop_ids, "pad_token_id": renderer.tokenizer.pad_token_id}
    _Lenient(**stopping, **sampling).save_pretrained(job.folder.model)
