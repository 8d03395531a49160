"""One LoRA adapter for the untouched base model, from those of SFT and RL.

RL's was trained on the merged SFT model, so their updates add, and their matrices can be stacked.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peft import PeftModel
from transformers import AutoConfig

from arm.config.training import Choice, Training
from arm.errors import UserError
from arm.models.chat import Renderer
from arm.models.families import model_class
from arm.models.saved import FORMATS_FILE, model_file
from arm.store.run_folder import TrainingFolder
from arm.training.export.model import follow_umask

_STACKABLE_KEYS = {"r", "lora_alpha", "lora_dropout", "target_modules"}


def check_stackable(stages: Sequence[Training], model_config: Any = None) -> None:
    if not stages:
        raise UserError("`adapter` needs a stage that trains.")
    for stage in stages:
        if stage.lora is None:
            raise UserError(f"`adapter` needs LoRA in every stage. Set `{stage.stage}.lora`.")
        if others := stage.lora.keys() - _STACKABLE_KEYS:
            raise UserError(f"`adapter` cannot stack adapters with `lora.{min(others)}`.")
        targets = stage.lora.get("target_modules", "all-linear")
        if isinstance(targets, str) and targets != "all-linear":
            raise UserError("`adapter` needs `lora.target_modules` as a list, not as a pattern.")
    text_keys = model_config.get_text_config().to_dict() if model_config else {}
    if any(text_keys.get(key) for key in ("num_experts", "num_local_experts", "n_routed_experts")):
        raise UserError("`adapter` cannot stack the adapters of a mixture of experts.")
    is_tied = getattr(model_config, "tie_word_embeddings", text_keys.get("tie_word_embeddings"))
    if is_tied and any(isinstance(stage, Choice) and stage.early_exit for stage in stages):
        raise UserError(
            "`choice.early_exit` trains this model's head apart from its tied embeddings, which "
            "merging an `adapter` would change too. Leave out `adapter`, and use the whole model."
        )


def export_adapter(base: str, stages: Sequence[TrainingFolder], folder: Path) -> None:
    model = model_class(AutoConfig.from_pretrained(base)).from_pretrained(base, dtype="auto")
    names = [stage.root.name for stage in stages]
    model = PeftModel.from_pretrained(model, stages[0].adapter, names[0], torch_device="cpu")
    for name, stage in zip(names[1:], stages[1:], strict=True):
        model.load_adapter(stage.adapter, name, torch_device="cpu")
    model.add_weighted_adapter(names, [1.0] * len(names), "default", combination_type="cat")
    model.save_pretrained(folder, selected_adapters=["default"], save_embedding_layers=False)
    # Training may have changed the template and the stop tokens.
    Renderer.load(str(stages[-1].model)).tokenizer.save_pretrained(folder)
    for name in ("generation_config.json", FORMATS_FILE, "README.md"):
        if file := model_file(str(stages[-1].model), name):
            shutil.copyfile(file, folder / name)
    follow_umask(folder)
