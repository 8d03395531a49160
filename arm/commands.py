"""What each command does with its arguments. Each imports only the stage that it needs."""

import json
import logging
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from arm.chat import Messages, question_text
from arm.errors import UserError
from arm.files import SCHEMA_VERSION, digest, parse_yaml
from arm.fingerprints import source_digests
from arm.modes import Reasoner
from arm.recipe import (
    Evaluation,
    Generation,
    Recipe,
    Scoring,
    Source,
    bundled_recipes,
    check_mode,
    load_recipe,
    overridden,
    recipe_path,
    validated,
)
from arm.tables import printable
from arm.tasks import prompts, resolve
from arm.tasks.rows import is_data_file

logger = logging.getLogger(__name__)
Arguments = dict[str, Any]

_TEXT_KEYS = ("system_prompt", "output_dir", "data_dir")


def dispatch(command: str, arguments: Arguments, overrides: dict[str, str]) -> None:
    for key in ("tasks", "modes", "voters", "token_budget"):  # `a b` and `a,b` alike
        if isinstance(arguments.get(key), list):
            arguments[key] = [item for word in arguments[key] for item in word.split(",") if item]
    values = {key: _flag_value(key, text) for key, text in overrides.items()}
    if "recipe" in arguments:
        _run_recipe(command, arguments, values)
    elif command in ("compare", "recipes"):
        if values:
            raise UserError(f"Unknown flag '--{next(iter(values))}'.")
        (_compare if command == "compare" else _recipes)(**arguments)
    else:
        action = {"eval": _evaluate, "generate": _generate, "score": _score, "serve": _serve}[
            command
        ]
        action(overridden(arguments, values))


def _flag_value(key: str, text: str) -> Any:
    """A flag's value is read as YAML, unless its key takes free text."""
    return text if key.endswith(_TEXT_KEYS) and text != "null" else parse_yaml(text, f"--{key}")


def _run_recipe(command: str, arguments: Arguments, overrides: Arguments) -> None:
    name, dry, overwrite = (arguments.pop(key, False) for key in ("recipe", "dry_run", "overwrite"))
    flags = {
        key if key in Recipe.model_fields else f"eval.{key}": value
        for key, value in arguments.items()
    }
    recipe, stages = load_recipe(name, flags | overrides), None if command == "run" else [command]
    if dry:
        from arm.dry_run import dry_run

        dry_run(recipe, stages, overwrite)
    else:
        from arm import pipeline

        pipeline.run(recipe, stages, overwrite)


def _evaluate(arguments: Arguments) -> None:
    from arm.evaluation.evaluate import describe, evaluate

    if "model" not in arguments:
        raise UserError("Give a recipe, or --model and --tasks.")
    model, folder, dry, overwrite = (
        arguments.pop(key, None) for key in ("model", "output_dir", "dry_run", "overwrite")
    )
    settings = validated(Evaluation, arguments)
    folder = Path(folder or f"runs/eval-{digest([model, arguments])[:8]}")
    if dry:
        print(*describe(settings), f"folder {folder}", f"not checked: the model {model}", sep="\n")
    else:
        _show(evaluate(model, settings, folder, bool(overwrite)), folder)


def _score(arguments: Arguments) -> None:
    from arm.evaluation.score import score

    file, folder, overwrite = (
        arguments.pop(key, None) for key in ("file", "output_dir", "overwrite")
    )
    settings = validated(Scoring, arguments)
    folder = Path(
        folder or f"runs/score-{digest([source_digests([Source(path=file)]), arguments])[:8]}"
    )
    _show(score(file, settings, folder, bool(overwrite)), folder)


def _show(results: list[dict[str, Any]], folder: Path) -> None:
    from arm.evaluation.metrics import results_table

    print(results_table(results))
    if all(result["invalid_rate"] == 1 and result["extraction"] == "strict" for result in results):
        logger.warning(
            "No reply has a valid layout. For a model without ARM's tags, pass --lenient."
        )
    logger.info("Report: %s", folder / "report.html")


def _compare(
    baseline: str, others: list[str], baseline_mode: str | None = None, **output: bool
) -> None:
    from arm.evaluation.compare import compare, comparison_table

    found = [compare(Path(baseline), Path(other), baseline_mode) for other in others]
    if output.get("json"):
        rows = [row for rows in found for row in rows]
        print(json.dumps({"schema_version": SCHEMA_VERSION, "comparisons": rows}, indent=2))
    else:
        tables = (
            f"{other} against {baseline}\n{comparison_table(rows)}"
            for other, rows in zip(others, found, strict=True)
        )
        print(*tables, sep="\n\n")


def _generate(arguments: Arguments) -> None:
    text, model, budget, calibration, as_json = (
        arguments.pop(key, None)
        for key in ("question", "model", "token_budget", "calibration", "json")
    )
    mode = check_mode(arguments.pop("mode", "adaptive"))
    validated(Generation, arguments)
    from_file = _names_a_file(text)
    questions = _questions(text) if from_file else [text]
    with Reasoner(model, **arguments) as reasoner:
        if calibration:
            reasoner.calibrate(_questions(calibration))
        replies = reasoner.answer(questions, mode, budget)
    for question, reply in zip(questions, replies, strict=True):
        if as_json or from_file:
            print(json.dumps({"question": question_text(question), "mode": mode, **asdict(reply)}))
        else:
            print(printable(reply.completion))
            notes = [reply.format or "no format", f"{reply.tokens} tokens"]
            notes += ["cut off"] * reply.truncated + ["invalid layout"] * (not reply.valid)
            logger.info("Answer: %s (%s)", printable(reply.answer or "none"), ", ".join(notes))


def _serve(arguments: Arguments) -> None:
    try:
        from arm.serving.server import ServerSettings, serve
    except ModuleNotFoundError as error:
        raise UserError(
            f"Serving needs {error.name}. Install ARM with its `serve` extra."
        ) from error

    model, calibration = arguments.pop("model"), arguments.pop("calibration", None)
    serve(
        model, validated(ServerSettings, arguments), _questions(calibration) if calibration else []
    )


def _recipes(name: str | None = None) -> None:
    if name:
        print(recipe_path(name).read_text(encoding="utf-8"), end="")
        return
    for bundled, path in bundled_recipes().items():
        summary = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{bundled:<20}{summary}")


def _names_a_file(text: str) -> bool:
    """A question may end like a file's name, but then it has spaces and is no file."""
    if "\n" in text or len(text.encode(errors="replace")) > 255:
        return False
    return Path(text).is_file() or (is_data_file(text) and not re.search(r"\s", text))


def _questions(path: str) -> list[Messages]:
    return [prompt for source in resolve([Source(path=path)], "test") for prompt in prompts(source)]
