"""What AdaGRPOTrainer assumes of TRL's private parts. Read this before raising TRL's version."""

import inspect
from dataclasses import dataclass

import pytest
from trl import GRPOConfig, GRPOTrainer

import arm
from arm.training import skipping
from tests.tiny import grpo_config, rl_dataset

OVERRIDDEN = {
    "_generate_single_turn": ["prompt_ids", "images", "multimodal_fields", "num_generations"],
    "_calculate_rewards": ["inputs", "prompts", "completions", "completion_ids_list"],
    "_generate_and_score_completions": ["inputs"],
    "_prepare_inputs": ["generation_batch"],
    "_get_per_token_logps_and_entropies": [
        "model",
        "input_ids",
        "attention_mask",
        "logits_to_keep",
        "batch_size",
    ],
}


def test_these_are_all_the_private_methods_that_we_override():
    shared = {name for name in vars(arm.AdaGRPOTrainer) if hasattr(GRPOTrainer, name)}
    assert {name for name in shared if name[0] == "_" and name[1] != "_"} == set(OVERRIDDEN)


@pytest.mark.parametrize("method", OVERRIDDEN)
def test_trl_still_calls_them_as_we_expect(method):
    parameters = list(inspect.signature(getattr(GRPOTrainer, method)).parameters)[1:]
    assert parameters[: len(OVERRIDDEN[method])] == OVERRIDDEN[method], f"TRL changed {method}"


def test_a_batch_has_the_keys_and_the_padding_that_we_expect(tiny_model, tmp_path):
    trainer = GRPOTrainer(
        tiny_model, lambda prompts, **_: [0.0] * len(prompts), grpo_config(tmp_path), rl_dataset(1)
    )
    rows = [{"prompt": [{"role": "user", "content": text}]} for text in ["1"] * 8 + ["1+1+1"] * 8]
    batch = trainer._generate_and_score_completions(rows)
    assert batch["advantages"].shape == (16,)
    assert batch["num_items_in_batch"] == batch["completion_mask"].sum()
    assert (
        batch["prompt_mask"][0, 0] == 0
        and batch["prompt_mask"][:, -1].all()
        and batch["completion_mask"][:, 0].all()
    )


def test_every_key_of_trls_is_known_to_add_a_loss_term_or_not(tmp_path):
    assert skipping.unknown_keys(grpo_config(tmp_path)) == set()


def test_tokens_are_not_skipped_under_a_term_that_we_do_not_know(tiny_model, tmp_path):
    @dataclass
    class Newer(GRPOConfig):
        novelty_coef: float = 0.1

    class OwnLoss(arm.AdaGRPOTrainer):
        def _compute_loss(self, model, inputs):
            return super()._compute_loss(model, inputs) + 1

    def skips(trainer_class, config):
        trainer = trainer_class(tiny_model, args=config, train_dataset=rl_dataset(1))
        return skipping.only_advantages_matter(trainer)

    assert skips(arm.AdaGRPOTrainer, grpo_config(tmp_path))
    assert not skips(arm.AdaGRPOTrainer, Newer(str(tmp_path), use_cpu=True, bf16=False))
    assert not skips(OwnLoss, grpo_config(tmp_path))
