"""The training sections of a recipe. `arm.training.config` checks the keys that go to TRL."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import (
    ConfigDict,
    NonNegativeFloat,
    PositiveInt,
    model_validator,
)

from arm.config.settings import Settings, setting
from arm.method.objectives import can_spare_the_text

THINKING_BETA = 5.0  # the KL term is all that holds a thinking model's text in place
# Early exit extends the adapter to the head. Other keys would make PEFT load that part differently.
_PLAIN_LORA = {"r", "lora_alpha", "lora_dropout", "use_rslora", "target_modules", "modules_to_save"}


class Training(Settings):
    """Keys that are not named here are TRL's."""

    model_config = ConfigDict(extra="allow")
    stage: ClassVar[str] = "sft"
    lora: dict[str, Any] | None = setting(
        None, "the keys of PEFT's `LoraConfig` (default: train all weights)"
    )

    @property
    def trl(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class ObjectiveSettings(Settings):
    objective: str = setting(
        "ada_grpo",
        "`ada_grpo`, `grpo`, `length_penalty`, `arm2`, `routed`, or the dotted path of a class",
    )
    objective_options: dict[str, Any] = setting({}, "arguments for the objective's class")
    decay: bool = setting(True, "let the bonus for exploring other formats fade over the run")
    token_price: float = setting(
        0.15,
        "the share of its reward that the longest reply gives up, in `length_penalty` and `routed`",
        ge=0,
        lt=1,
    )
    run_code: bool = setting(
        False, "grade a rollout in the code format by what its program returns"
    )
    max_thinking_tokens: PositiveInt | None = setting(
        None, "end a rollout's thinking after this many tokens, and let it answer"
    )


class Validation(Settings):
    questions: PositiveInt = setting(..., "how many of RL's questions to hold out")
    steps: PositiveInt = setting(10, "updates from one validation to the next")
    keep_within: float | None = setting(
        None,
        "export the cheapest checkpoint that is within this many points of the best",
        ge=0,
        le=100,
    )


class GRPO(ObjectiveSettings, Training):
    model_config = ConfigDict(extra="allow")
    stage: ClassVar[str] = "grpo"
    max_prompt_length: PositiveInt = setting(
        2048, "drop and count questions with more tokens, or with over half the context"
    )
    max_rollout_tokens: PositiveInt | None = setting(
        None, "end RL before it has generated more tokens; the decay and the learning rate follow"
    )
    validation: Validation | None = setting(None, "evaluate on held-out questions during RL")

    def for_thinking(self) -> Self:
        """By default only the choice is trained, and the text is held where it was."""
        own = self.unless_given(objective="routed")
        if not can_spare_the_text(own.objective) or own.objective_options.get("train_text"):
            return own
        options = {"train_text": False} | own.objective_options
        return own.unless_given(beta=THINKING_BETA).model_copy(
            update={"objective_options": options}
        )


class Choice(Training):
    model_config = ConfigDict(extra="allow")
    stage: ClassVar[str] = "choice"
    token_price: float = setting(
        ObjectiveSettings().token_price,
        "the share of its reward that the longest reply gives up",
        ge=0,
        lt=1,
    )
    early_exit: bool = setting(
        False, "also train a thinking model to stop thinking once its answer has settled"
    )
    top_layers: PositiveInt | None = setting(
        None, "train only this many of the last layers, and compute the others only once"
    )
    k: PositiveInt = setting(1, "replies to each question in each format")
    sampling: dict[str, Any] = setting(
        {}, "generation settings for measuring, over those of `eval`"
    )
    outcomes: Path | None = setting(
        None, "the folder of an estimate or a run, whose replies are reused"
    )
    beta: NonNegativeFloat = setting(
        THINKING_BETA, "the weight of the KL penalty that holds a thinking model's text in place"
    )
    max_prompt_length: PositiveInt = setting(2048, "drop and count questions with more tokens")

    @model_validator(mode="after")
    def _has_plain_lora_to_stop(self) -> Self:
        if self.early_exit and (others := (self.lora or {}).keys() - _PLAIN_LORA):
            raise ValueError(f"`early_exit` cannot be trained with `lora.{min(others)}`")
        return self
