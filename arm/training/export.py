"""Saves a trained model so that plain transformers and stock vLLM load it and let it stop."""

from pathlib import Path
from typing import Any

from peft import PeftModel
from transformers import AutoModelForCausalLM, GenerationConfig
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from arm.chat import Renderer
from arm.errors import UserError
from arm.files import write_text
from arm.formats import Format
from arm.recipe import Recipe

_CARD = """\
---
library_name: transformers
pipeline_tag: text-generation
tags: [arm, adaptive-reasoning]
---

# An adaptive reasoning model

Trained with ARM from {origin}, by {method}, with seed {seed}. The method is from
"ARM: Adaptive Reasoning Model" (Wu et al., 2025, arXiv:2505.20258).

Prompt it with its chat template and a bare question. {system_prompt}
It chooses a format, and ends with an answer block. To choose for it, start its reply with one of
these tags and a newline:

{tags}

```python
import arm

reply = arm.Reasoner("path/to/this/folder").answer(["your question"])[0]
print(reply.answer, reply.format, reply.tokens)
```

The run folder holds the recipe, the data card and the evaluation.
"""


def export(trainer: Any, renderer: Renderer, start: str, folder: Path, card: str) -> None:
    """`start` is the model that training began with. Every rank must call this."""
    trainer.model.config.use_cache = True
    lora = isinstance(trainer.model, PeftModel)
    adapter = Path(trainer.args.output_dir).parent / "adapter"
    trainer.save_model(str(adapter if lora else folder))  # gathers ZeRO-3's shards
    if trainer.args.should_save:
        if lora:
            unset_hf_deepspeed_config()  # or loading would wait for the other ranks to shard it
            base = AutoModelForCausalLM.from_pretrained(start, **trainer.args.model_init_kwargs)
            PeftModel.from_pretrained(
                base, adapter, torch_device="cpu"
            ).merge_and_unload().save_pretrained(folder)
        if not any(folder.glob("*.safetensors")):
            raise UserError(
                "DeepSpeed kept the weights sharded. Set `zero3_save_16bit_model: true`."
            )
        (folder / "training_args.bin").unlink(missing_ok=True)
        renderer.tokenizer.save_pretrained(folder)
        # The base model's sampling defaults and length limit would silently apply under vLLM.
        stopping = GenerationConfig(
            eos_token_id=renderer.stop_ids, pad_token_id=renderer.tokenizer.pad_token_id
        )
        stopping.save_pretrained(folder)
        write_text(folder / "README.md", card)
    trainer.accelerator.wait_for_everyone()


def model_card(recipe: Recipe, stage: str) -> str:
    steps = ["SFT on four formats"] if recipe.sft else []
    steps += (
        [f"RL with the `{recipe.grpo.objective}` objective"]
        if recipe.grpo and stage == "grpo"
        else []
    )
    return _CARD.format(
        origin=f"`{recipe.model}`" if isinstance(recipe.model, str) else "scratch",
        method=" and ".join(steps),
        seed=recipe.seed,
        system_prompt=f"Its system prompt was {recipe.system_prompt!r}."
        if recipe.system_prompt
        else "",
        tags="\n".join(f"- {format}: `{format.opening}`" for format in Format),
    )
