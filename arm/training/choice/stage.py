"""The `choice` stage: train only the choice of format, on measured outcomes. Nothing is sampled."""

import logging
import math
import random
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from typing import Any

from transformers import AutoConfig

from arm.choosing.stopping import Stops, graded_stops, trace_of
from arm.config.generation import Scoring
from arm.config.training import Choice
from arm.errors import UserError
from arm.grading import grade_all
from arm.method.formats.base import FormatSet, Prompt, Written
from arm.method.objectives.base import Group, Rollout
from arm.method.objectives.routed import Routed
from arm.models.chat import Renderer
from arm.statistics import known_mean
from arm.store.rows import OutcomeRow
from arm.tasks.problem import Problem
from arm.training.choice.labels import Labels
from arm.training.choice.loss import ChoiceLoss
from arm.training.choice.measure import MeasuringJob, samples_of
from arm.training.choice.stopping import Skipping, Thought, with_pauses
from arm.training.choice.trainer import ChoiceTrainer, StoppingTrainer
from arm.training.config import build_config, lora_config, trl_keys
from arm.training.export.model import export
from arm.training.job import TrainingJob
from arm.training.monitoring.drift import Drift
from arm.training.resumable import fit
from arm.training.speed.frozen_layers import on_top_layers
from arm.training.text_kl import Held

logger = logging.getLogger(__name__)


class _Questions:
    """The measured questions, each with its label and its stored replies."""

    def __init__(self, measured: MeasuringJob, loss: ChoiceLoss) -> None:
        self.measured, self.loss, self.collector = measured, loss, measured.collector()
        self.asked = measured.questions(measured.run.data.rl)
        self.labels = Labels()
        self.labelled: list[Problem] = []  # in the order of the labels, as the figures are
        self.figures: dict[str, list[list[float]]] = {"accuracy": [], "completions/mean_length": []}
        rows = (row for p in self.asked for own in self._replies(p) for row in own)
        scores = [0, 1, *(row["correct"] for row in rows if row["correct"] is not None)]
        self._range = min(scores), max(scores)  # a TRL reward function's may be any
        for problem in self.asked:
            self._label(problem)
        self._listed, self._thought = list(self.labels), cache(self._new_thought)

    def texts(self, number: int, rng: random.Random) -> list[Held]:
        """One reply in each format, to hold in place."""
        return [self._held(rng.choice(own)) for own in self._replies(self.labelled[number])]

    def thought(self, number: int, rng: random.Random) -> Thought:
        return self._thought(number, rng.randrange(self.measured.settings.k))

    def _new_thought(self, number: int, sample: int) -> Thought:
        problem, formats, table = self.labelled[number], self.loss.formats, self.collector.table
        cell, skipping = trace_of(problem, formats, sample), self._replies(problem)[0]
        trace = table[cell if cell in table else cell._replace(format=formats.dearest.name)]
        graded = None
        if trace.get("pauses"):
            graded = graded_stops(table, cell, formats, Scoring(), grade_all)
        if not graded:  # it has only the two formats to choose from
            trace["pauses"], right = [], self.figures["accuracy"][number][-1]
            graded = Stops(problem.key, [], [trace["tokens"]], [right], trace["tokens"])
        accuracy, length = (values[number][0] for values in self.figures.values())
        utility = self._listed[number].utilities.get(formats.names[0], math.nan)
        assert formats.exit
        return Thought.of(
            self._held(skipping[sample % len(skipping)]),
            self._held(trace | {"format": formats.dearest.name}),
            Skipping(accuracy, length, utility, len(skipping)),
            trace,
            graded,
            self.measured.settings.token_price,
            formats.exit,
            self.loss.renderer,
        )

    def probes(self) -> Iterator[tuple[str, Held]]:
        """The replies on which drift is measured."""
        exit = self.loss.formats.exit if self.measured.settings.early_exit else None
        for problem in self.measured.drift_questions(self.loss.formats, self.asked):
            for first, *_ in filter(None, self._replies(problem)):
                held = self._held(first)
                if exit and held.fork:
                    held = with_pauses(held, exit, self.loss.renderer)
                held = held.after_the_choice()
                yield first["format"], held
                if held.before != held.before_at_the_start:  # the switch must go on working too
                    yield first["format"], held._replace(before=held.before_at_the_start)

    def _label(self, problem: Problem) -> None:
        formats, by_format = self.loss.formats, self._replies(problem)
        rollouts = [[_rollout(row, formats, *self._range) for row in own] for own in by_format]
        group = Group(list(chain(*rollouts)), formats.names, question=problem.question)
        if not all(by_format) or all(math.isnan(r.reward) for r in group.rollouts):
            return
        rows = list(chain(*by_format))
        prompt = self._prompt(rows[0]).ids(self.loss.renderer)
        if prompt not in self.labels:
            self.labelled.append(problem)
            accuracy, length = self.figures.values()
            accuracy.append([known_mean([r.reward for r in own]) for own in rollouts])
            length.append([known_mean([r.tokens for r in own]) for own in rollouts])
        utilities = Routed(self.measured.settings.token_price).utilities(group)
        kept = self.loss.to_rehearse([row["completion"] for row in rows])
        self.labels.add(prompt, group, utilities, kept)

    def _replies(self, problem: Problem) -> list[list[OutcomeRow]]:
        count, table = samples_of(self.measured, self.collector, problem), self.collector.table
        return [table.samples(problem, name)[:count] for name in self.loss.formats.names]

    def _held(self, row: OutcomeRow) -> Held:
        return self.loss.openings.held(self._prompt(row), row["format"], row["completion"])

    def _prompt(self, row: OutcomeRow) -> Prompt:
        return self.loss.formats.prompt(row["prompt"], row.get("fields", {}))


def train_choice(job: TrainingJob, measured: MeasuringJob) -> dict[str, Any]:
    settings, start = job.settings, job.start
    assert isinstance(settings, Choice) and isinstance(start, str)
    renderer = Renderer.load(start)
    renderer.adapt_for_training(job.formats)
    loss = ChoiceLoss(job.formats, renderer)
    questions = _Questions(measured, loss)
    if not (labels := questions.labels):
        raise UserError(
            f"{measured.run.measurement} has no outcomes of this model and these questions. "
            "Run `arm measure` with --overwrite."
        )

    keys = trl_keys(settings, job.seed, config := AutoConfig.from_pretrained(start))
    kind = partial(StoppingTrainer, questions.thought) if settings.early_exit else ChoiceTrainer
    trainer = kind(
        start,
        list(labels),
        loss,
        questions.texts,
        questions.figures,
        beta=settings.beta if loss.holds_text else 0,
        args=build_config("choice", keys, job.folder.checkpoints),
        peft_config=on_top_layers(lora_config(settings), settings.top_layers, config),
        top_layers=settings.top_layers,
    )
    drift = Drift(trainer.passes(trainer.model), questions.probes, job.folder.drift)
    trainer.add_callback(drift)
    logger.info("Training the choice on %d questions.", len(labels))
    fit(trainer, job.folder.metrics)
    if trainer.args.should_save:
        labels.save(job.folder.root)
    summary = drift.summary()
    export(trainer, renderer, start, job)
    return summary | {"questions": len(labels)}


def _rollout(row: OutcomeRow, formats: FormatSet, lowest: float, highest: float) -> Rollout:
    """Read a stored reply as RL would: a broken layout earns nothing, and EOS counts."""
    reply, score = Written(row["completion"], row["truncated"]), row["correct"]
    valid = formats.parse(reply.text).valid
    reward = math.nan if score is None else (score - lowest) / (highest - lowest)
    if formats.is_cut_short(reply):
        reward = math.nan
    elif not valid:
        reward = 0.0
    tokens = row["tokens"] + (not reply.truncated)
    return Rollout(row["format"], valid, tokens, reward, truncated=reply.truncated)
