"""TRL's SFTTrainer with the choice's loss. A row of its data set is a question and its label."""

import random
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, islice
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from peft import PeftModel
from trl import SFTTrainer
from trl.models import prepare_deepspeed, prepare_fsdp
from trl.trainer.utils import create_model_from_path, disable_dropout_in_model

from arm.training.choice.head_row import add_row
from arm.training.choice.labels import Label
from arm.training.choice.loss import ChoiceLoss, allow_two_passes, exploration_decay
from arm.training.choice.stopping import Thought, closing_ids
from arm.training.speed import frozen_layers, shared_prompts
from arm.training.speed.passes import Passes
from arm.training.text_kl import Held, Start, divergence_and_logps, text_divergence

Texts = Callable[[int, random.Random], list[Held]]  # of a question, one in each format


class ChoiceTrainer(SFTTrainer):
    def __init__(
        self,
        model: str,
        labels: Sequence[Label],
        loss: ChoiceLoss,
        texts: Texts,
        figures: Mapping[str, Sequence[Sequence[float]]],
        beta: float,
        top_layers: int | None = None,
        **keywords: Any,
    ) -> None:
        """`beta` weighs the KL term that holds `texts` in place. Each of `figures` is (questions,
        formats), and is logged as its mean under the model's choice.
        """
        super().__init__(
            model,
            train_dataset=Dataset.from_dict({"question": range(len(labels))}),
            data_collator=lambda rows: {"questions": torch.tensor([r["question"] for r in rows])},
            processing_class=loss.renderer.tokenizer,
            **keywords,
        )
        self.labels, self.loss, self.texts, self.beta = labels, loss, texts, beta
        self.figures = figures
        self.model_accepts_loss_kwargs = False  # the loss is a mean over its own micro-batch
        disable_dropout_in_model(self.model)
        if self.args.world_size > 1:
            allow_two_passes(self.args)
        self.shares = shared_prompts.can_share(self.model, self.args)
        if top_layers and not hasattr(self.model, "peft_config"):
            frozen_layers.freeze_all_but(top_layers, self.model)
        self._frozen = frozen_layers.worth_keeping(self.model, self.args, len(labels), self.shares)
        self._start = self._starting_model(model) if beta else None
        # A constant, so that the loss does not depend on how an update is divided.
        rng = random.Random(0)
        self._mean_tokens = fmean(loss.replay(label, rng).tokens for label in labels)

    def passes(self, model: Any) -> Passes:
        return Passes(model, self.shares, self.accelerator.device, self._frozen)

    def compute_loss(self, model: Any, inputs: Any, *_: Any, **__: Any) -> torch.Tensor:
        questions, state = inputs["questions"].tolist(), self.state
        rngs = {q: random.Random(f"{self.args.seed} {state.global_step} {q}") for q in questions}
        return self.loss_of(
            self.passes(model),
            questions,
            rngs,
            exploration_decay(state.global_step / state.max_steps),
        )

    def loss_of(
        self, passes: Passes, questions: list[int], rngs: dict[int, random.Random], decay: float
    ) -> torch.Tensor:
        replays, count = (
            [self.loss.replay(self.labels[q], rngs[q]) for q in questions],
            len(questions),
        )
        # The KL term calls the head. ZeRO-3 fails if TRL's fused head shares its backward.
        score = passes.logps_from_logits if self._start else passes.logps
        loss, chances_qf = self.loss(score, replays, decay, count, count * self._mean_tokens)

        for name, values in self.figures.items():
            values_qf = chances_qf.new_tensor([values[q] for q in questions])
            self._note(name, (chances_qf * values_qf).nansum(dim=1).mean())
        self._note_shares(chances_qf)
        if not self._start:
            return loss
        held = [text for q in questions for text in self.texts(q, rngs[q])]
        nats = text_divergence(passes, self._start, held)
        self._note("kl", nats)
        return loss + self.beta * nats

    def _note_shares(self, chances_qf: torch.Tensor) -> None:
        for name, share in zip(self.loss.formats.names, chances_qf.mean(dim=0), strict=True):
            self._note(f"formats/{name}/share", share)

    def _note(self, name: str, value: torch.Tensor) -> None:
        self._metrics["train"][name].append(self.accelerator.gather(value.detach()).mean().item())

    def _starting_model(self, path: str) -> Start:
        if hasattr(self.model, "peft_config"):
            return Start.within(self.passes(self.model))
        copy = create_model_from_path(path, **self.args.model_init_kwargs)
        if self.is_deepspeed_enabled:
            return Start(self.passes(prepare_deepspeed(copy, self.accelerator)))
        if self.is_fsdp_enabled:
            return Start(self.passes(prepare_fsdp(copy, self.accelerator)))
        return Start(self.passes(self.accelerator.prepare_model(copy, evaluation_mode=True)))


class StoppingTrainer(ChoiceTrainer):
    """Trains where to stop thinking, of which not thinking at all is the first option."""

    def __init__(
        self, thought: Callable[[int, random.Random], Thought], *arguments: Any, **keywords: Any
    ) -> None:
        super().__init__(*arguments, **keywords)
        self.thought = thought
        assert self.loss.formats.exit
        if isinstance(self.model, PeftModel):
            add_row(self.model, closing_ids(self.loss.formats.exit, self.loss.renderer)[0])

    def loss_of(
        self, passes: Passes, questions: list[int], rngs: dict[int, random.Random], decay: float
    ) -> torch.Tensor:
        openings, thoughts = self.loss.openings, [self.thought(q, rngs[q]) for q in questions]
        assert openings.fork
        rows = [thought.rows(len(openings.ids[0])) for thought in thoughts]
        nats, logps = divergence_and_logps(passes, self._start, *zip(*chain(*rows), strict=True))
        remaining, losses, figures = iter(logps), [], []
        for thought, own in zip(thoughts, rows, strict=True):
            loss, chances_o = thought.loss(list(islice(remaining, len(own))), openings.fork)
            values_2o = chances_o.new_tensor([thought.accuracies, thought.lengths])
            chances_2o = chances_o * ~values_2o.isnan()
            means = (chances_2o * values_2o).nansum(dim=1) / chances_2o.sum(dim=1).clamp(min=1e-9)
            losses.append(loss)
            figures.append(torch.cat([means, chances_o[:1], 1 - chances_o[:1]]))
        figures_q4 = torch.stack(figures)
        for name, mean in zip(self.figures, figures_q4.mean(dim=0), strict=False):
            self._note(name, mean)
        self._note_shares(figures_q4[:, 2:])
        self._note("kl", nats)
        return torch.stack(losses).mean() + self.beta * nats
