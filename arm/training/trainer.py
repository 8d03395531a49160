"""Ada-GRPO as a thin subclass of TRL's GRPOTrainer.

The loss, the ranks and vLLM are TRL's. Four private methods are overridden, and
tests/training/test_trl_contract.py fails when TRL changes one of them.
"""

import logging
import math
from functools import partial
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import set_seed
from trl import GRPOTrainer

from arm.config.recipe import Objective, validated
from arm.method.formats import Format, parse
from arm.method.rewards import cosine_decay
from arm.models.chat import Renderer
from arm.training import padding, ranks, rollouts
from arm.training.reward import (
    Rollout,
    Scores,
    check_group_size,
    correctness_reward,
    format_metrics,
    score_groups,
)

logger = logging.getLogger(__name__)

# These divide by a count that is fixed before any token is skipped.
_FIXED_NORMALISER = ("dapo", "cispo", "dr_grpo")


class AdaGRPOTrainer(GRPOTrainer):
    """GRPOTrainer with ARM's objectives: `ada_grpo`, plain `grpo`, or `routed`.

    With no `reward_funcs`, the reward is ARM's grader on the data set's `answer` column (and
    `kind`, if there is one). With your own, their weighted sum takes its place. Either way, a
    completion with an invalid layout earns nothing.
    """

    def __init__(
        self,
        model: Any,
        reward_funcs: Any = None,
        *arguments: Any,
        objective: str = "ada_grpo",
        decay: bool = True,
        token_price: float = Objective().token_price,
        run_code: bool = False,
        **keywords: Any,
    ) -> None:
        own = {"objective": objective, "decay": decay, "token_price": token_price}
        self.objective = validated(Objective, own | {"run_code": run_code})
        super().__init__(
            model, reward_funcs or correctness_reward(run_code), *arguments, **keywords
        )
        ranks.leave_at_exit()
        self.renderer = Renderer(self._tokenizer, self.eos_token_ids)
        self.renderer.adapt_for_training()
        self._tags = [self.renderer.encode(format.prefill) for format in Format]
        self._tag_logprobs: list[float] = []
        self.last_replies: list[tuple[str, bool]] = []  # of this rank, and whether each was cut off
        check_group_size(self.objective, self.num_generations)
        if self.use_vllm:
            # Starting vLLM reseeds this process by its rank alone, whatever `seed` says.
            set_seed(self.args.seed + self.args.process_index // self.vllm_tensor_parallel_size)
            by_sequence = self.vllm_importance_sampling_mode.startswith("sequence")
            if self.vllm_importance_sampling_correction and by_sequence:
                logger.warning(
                    "A sequence-level importance ratio shrinks with length, which is a hidden "
                    "penalty on Long CoT. Set vllm_importance_sampling_mode='token_truncate'."
                )

    @property
    def rollout_schedule(self) -> tuple[int, int]:
        """The paper's t and T. They count batches of rollouts, where TRL's steps count updates."""
        passes = self.args.steps_per_generation * self.num_iterations
        accumulated = self.args.gradient_accumulation_steps
        done, total = self.state.global_step * accumulated, self.state.max_steps * accumulated
        return done // passes, math.ceil(total / passes)

    @property
    def _routing(self) -> bool:
        return self.objective.objective == "routed" and self.model.training

    def _generate_single_turn(
        self,
        prompt_ids: Any,
        images: Any,
        multimodal_fields: Any,
        num_generations: int,
        **more: Any,
    ) -> Any:
        """Sample without carrying finished rows. When routing, force each format in turn."""
        generate = partial(
            super()._generate_single_turn,
            images=images,
            multimodal_fields=multimodal_fields,
            **more,
        )
        if not multimodal_fields and rollouts.can_decode(self):
            generate = partial(rollouts.decode, self)
        if not self._routing:
            return generate(prompt_ids, num_generations=num_generations)

        first = self.args.process_index * len(prompt_ids)
        tags = [self._tags[(first + row) % len(Format)] for row in range(len(prompt_ids))]
        self._tag_logprobs = rollouts.tag_logprobs(self, prompt_ids, tags)
        return rollouts.prefilled(generate, prompt_ids, tags)

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Any:
        """Score whole groups. A group can span ranks, so formats are counted after the gather."""
        rewards_bf = super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        self.last_replies = [
            (self.renderer.decode(list(ids)), ids[-1] not in self.eos_token_ids)
            for ids in completion_ids_list
        ]
        parsed = [parse(text) for text, _ in self.last_replies]
        tag_logprobs = self._tag_logprobs if self._routing else [0.0] * len(parsed)
        gathered = gather_object(
            [
                Rollout(p.format, p.valid, len(ids), ids[-1] not in self.eos_token_ids, logprob)
                for p, ids, logprob in zip(parsed, completion_ids_list, tag_logprobs, strict=True)
            ]
        )
        rewards_bf *= rewards_bf.new_tensor([rollout.valid for rollout in gathered])[:, None]
        summed = (rewards_bf.double().cpu() * self.reward_weights).nansum(dim=1)
        rewards = summed.masked_fill(rewards_bf.isnan().all(dim=1).cpu(), math.nan).tolist()

        training = self.model.training
        step, total = self.rollout_schedule if self.objective.decay else (0, 0)
        self._scores: Scores = score_groups(
            gathered,
            rewards,
            group_size=self.num_generations if training else self.num_generations_eval,
            objective=self.objective if training else Objective(objective="grpo"),
            step=step,
            total_steps=total,
        )
        metrics = format_metrics(gathered, rewards) | {"decay": cosine_decay(step, total)}
        metrics["zero_advantage_tokens"] = self._scores.idle_share(gathered)
        for name, value in metrics.items():
            self._metrics["train" if training else "eval"][name].append(value)
        if all(rollout.truncated for rollout in gathered):
            logger.warning("Every rollout was cut off. Raise `max_completion_length`.")
        return rewards_bf * rewards_bf.new_tensor(self._scores.weights)[:, None]

    def _generate_and_score_completions(self, inputs: Any) -> Any:
        """Use our advantages, and mask the tokens that cannot move the weights."""
        batch = super()._generate_and_score_completions(inputs)
        first, advantages = self.args.process_index * len(inputs), batch["advantages"]
        ours = slice(first, first + len(inputs))
        standard = self.scale_rewards == "group"
        standard &= self.multi_objective_aggregation == "sum_then_normalize"
        if standard or self._routing:
            # TRL's differ only in float32 residue, which it inflates in a group of equal rewards.
            batch["advantages"] = advantages.new_tensor(self._scores.advantages[ours])
            self._logs["advantages"].extend(self._scores.advantages)
        if self._routing:
            batch["tag_advantages"] = advantages.new_tensor(self._scores.tag_advantages[ours])
            lengths = [len(self._tags[row % len(Format)]) for row in range(ours.start, ours.stop)]
            batch["tag_lengths"] = advantages.new_tensor(lengths)
        if self._only_advantages_matter and self.model.training:
            batch["completion_mask"] = batch["completion_mask"] * _moving_prefix(batch)
        return batch

    @property
    def _only_advantages_matter(self) -> bool:
        other_terms = [self.beta, self.entropy_coef, self.use_adaptive_entropy]
        other_terms += [self.aux_loss_enabled, self.top_entropy_quantile < 1]
        return self.loss_type in _FIXED_NORMALISER and not any(other_terms)

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Any,
        attention_mask: Any,
        logits_to_keep: int,
        batch_size: int | None = None,
        **keywords: Any,
    ) -> Any:
        """Spend no pass on padding or masked rows, be it of the policy or of the reference."""
        score = partial(super()._get_per_token_logps_and_entropies, model, **keywords)
        if any(value is not None and not isinstance(value, bool) for value in keywords.values()):
            # Images and top-k sets come row for row with the batch, so it must stay as it is.
            return score(input_ids, attention_mask, logits_to_keep, batch_size)
        return padding.score_tightly(
            score,
            input_ids,
            attention_mask,
            logits_to_keep,
            batch_size,
            self.pad_to_multiple_of or 1,
        )

    def compute_loss(self, model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        if "tag_advantages" in inputs:  # made here, since TRL would not trim a per-token tensor
            inputs = inputs | {"advantages": _token_advantages(inputs)}
        return super().compute_loss(model, inputs, *arguments, **keywords)


def _token_advantages(batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """(rows, tokens): a forced tag has one advantage, and the text after it another."""
    advantages = batch["advantages"][:, None].expand_as(batch["completion_ids"])
    if "tag_advantages" not in batch:
        return advantages
    positions = torch.arange(advantages.shape[1], device=advantages.device)
    in_tag = positions < batch["tag_lengths"][:, None]
    return torch.where(in_tag, batch["tag_advantages"][:, None], advantages)


def _moving_prefix(batch: dict[str, torch.Tensor]) -> torch.Tensor:
    """(rows, tokens): true up to the last token of a row that has an advantage."""
    return (_token_advantages(batch) != 0).flip(1).cumsum(dim=1).flip(1) > 0
