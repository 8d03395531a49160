"""The `eval` stage of a run: the final model, and the SFT model beside it."""

from typing import Any

from arm.config.recipe import Recipe, Source
from arm.evaluation.evaluate import evaluate
from arm.evaluation.output import warn_of_invalid_replies
from arm.evaluation.samples import RESULTS
from arm.evaluation.table import results_table
from arm.files import read_json
from arm.store.run_folder import RunFolder
from arm.tasks import held_out_grader


def evaluate_run(recipe: Recipe) -> dict[str, Any]:
    assert recipe.eval is not None
    run = RunFolder(recipe)
    inherited = {key: getattr(recipe, key) for key in ("seed", "kind", "system_prompt", "data_dir")}
    settings = recipe.eval.model_copy(
        update={key: value for key, value in inherited.items() if getattr(recipe.eval, key) is None}
    )
    if run.test_rows.stat().st_size:
        held_out = Source(path=str(run.test_rows), name="held-out", kind=held_out_grader(recipe))
        settings = settings.model_copy(update={"tasks": [held_out, *settings.tasks]})

    if recipe.sft and recipe.grpo and settings.sft_modes:
        before = settings.model_copy(update={"modes": settings.sft_modes, "token_budget": []})
        evaluate(str(run.sft_model), before, run.sft_evaluation, overwrite=True)
    model = run.model if recipe.grpo else run.sft_model if recipe.sft else recipe.model
    evaluate(str(model), settings, run.stage("eval"), overwrite=True, curves=run.metrics("grpo"))
    return {}


def print_run(recipe: Recipe) -> None:
    run = RunFolder(recipe)
    for title, folder in (("After SFT", run.sft_evaluation), ("Final model", run.stage("eval"))):
        if (folder / RESULTS).exists():
            results = read_json(folder / RESULTS)["results"]
            print(f"\n{title}: {results[0]['model']}\n{results_table(results)}")
    print(f"\nReport: {run.stage('eval') / 'report.html'}")
    warn_of_invalid_replies(run.stage("eval"))
