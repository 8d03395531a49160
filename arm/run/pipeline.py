"""Runs a recipe's stages in order, and skips those that are finished."""

import logging
import os
import time
from collections.abc import Sequence
from typing import Any

from arm.config.recipe import Recipe
from arm.errors import UserError
from arm.grading import comparison
from arm.models.hardware import is_main_rank
from arm.run import launcher
from arm.store.fingerprints import stage_settings
from arm.store.run_folder import RunFolder
from arm.tasks import evaluation_sources, held_out_grader

logger = logging.getLogger(__name__)


def run(recipe: Recipe, stages: Sequence[str] | None = None, overwrite: bool = False) -> None:
    """Run `stages`, or all. With `overwrite`, redo those whose settings have changed."""
    recipe = settled(recipe)
    folder = RunFolder(recipe)
    stages = [stage for stage in stages or folder.stages if stage in folder.stages]
    if not stages:
        logger.info("The recipe skips this stage.")
        return
    check(recipe, stages, overwrite)
    for stage in stages:
        if folder.is_done(stage) and not folder.changes(stage):
            logger.info("%s is already done, in %s", stage, folder.stage(stage))
            continue
        if is_main_rank():
            folder.save_recipe()
            folder.begin(stage)
        if launcher.needs_own_process(recipe, stage):
            launcher.launch(recipe, stage, folder.recipe_file)
            continue
        logger.info("== %s ==", stage)
        started = time.monotonic()
        summary = _run_stage(recipe, stage)
        if is_main_rank():
            folder.finish(stage, {"seconds": round(time.monotonic() - started, 1), **summary})
    if "eval" in stages and launcher.CHILD_MARK not in os.environ:
        from arm.evaluation.stage import print_run

        print_run(recipe)


def settled(recipe: Recipe) -> Recipe:
    """The recipe with its processes and batches decided.

    Release 1 gave every process the batch keys whole. A run that it began keeps that batch.
    """
    count = RunFolder(recipe.unspread).stored_processes()
    today = launcher.for_this_machine(recipe)
    if count and recipe.num_processes in (None, count) and not RunFolder(today).keeps_batches():
        as_begun = recipe.unspread.model_copy(update={"num_processes": count})
        if RunFolder(as_begun).keeps_batches():
            logger.info("The run goes on as it began: its batch keys on each of %d ranks.", count)
            return launcher.for_this_machine(as_begun)
    return today


def check(recipe: Recipe, stages: Sequence[str], overwrite: bool, dry: bool = False) -> None:
    """Fail now, not after the stages before the faulty one have run."""
    _check_recipe(recipe, stages)
    _check_training(recipe, stages, dry)
    folder = RunFolder(recipe)
    folder.check_is_ours()
    for stage in folder.stages[: folder.stages.index(stages[0])]:
        if not folder.is_done(stage) and not dry:
            raise UserError(
                f"{stage} has not finished in {folder.root}. Run `arm {stage}` first, or `arm run`."
            )
        if "model" in (changes := folder.changes(stage)):
            raise UserError(
                f"The run in {folder.root} started from another model. To evaluate any model, "
                "use `arm eval --model` without a recipe."
            )
        if changes:
            logger.warning("Using the stored %s, which differs in: %s", stage, ", ".join(changes))
    for stage in stages:
        if (changes := folder.changes(stage)) and not overwrite:
            raise UserError(
                f"{folder.stage(stage)} was made with other settings ({', '.join(changes)}). "
                "Choose another --output_dir, or pass --overwrite to replace it and the later "
                "stages that it outdates."
            )


def _check_recipe(recipe: Recipe, stages: Sequence[str]) -> None:
    if recipe.sft is None and not isinstance(recipe.model, str):
        raise UserError("A model that starts from scratch needs the `sft` stage.")
    if "eval" in stages and not (evaluation_sources(recipe) or recipe.data.questions):
        raise UserError("There is nothing to evaluate. Set `eval.tasks`, or `eval: null`.")
    stage_settings(recipe, "prepare")  # resolves the name of every task and grader
    held_out_grader(recipe)
    if recipe.eval and recipe.eval.kind:
        comparison(recipe.eval.kind)


def _check_training(recipe: Recipe, stages: Sequence[str], dry: bool) -> None:
    from arm.training import config, plan

    folder = RunFolder(recipe)
    # Also before `prepare` alone, which may pay a teacher.
    will_train = set(stages) != {"eval"} and any(
        stage in folder.stages and not folder.is_done(stage) for stage in ("sft", "grpo")
    )
    starts_now = not dry and bool({"sft", "grpo"} & set(stages))
    if starts_now:
        launcher.check_gpus(recipe)
    if "RANK" in os.environ:  # under a launcher, building a trial config would start the job
        config.check_keys(recipe)
        return
    plan.check_settings(recipe, launcher.process_count(recipe))
    if will_train:
        plan.check_family(recipe)
    if starts_now:
        for name in plan.missing_packages(recipe):
            raise UserError(f"This recipe needs {name}. Install ARM with its `{name}` extra.")


def _run_stage(recipe: Recipe, stage: str) -> dict[str, Any]:
    match stage:
        case "prepare":
            from arm.data.prepare import prepare

            return prepare(recipe)
        case "sft":
            from arm.training.sft import train_sft

            return train_sft(recipe)
        case "grpo":
            from arm.training.grpo import train_grpo

            return train_grpo(recipe)
    from arm.evaluation.stage import evaluate_run

    return evaluate_run(recipe)
