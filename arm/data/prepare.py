"""The `prepare` stage: select the questions, get their rationales, and write the set."""

import asyncio
import logging
from typing import Any

from arm.config.recipe import Recipe
from arm.data.card import format_table, make_card, write_card
from arm.data.selection import Selection
from arm.data.teachers import Faculty, from_the_data
from arm.errors import UserError
from arm.files import digest, write_jsonl
from arm.store.run_folder import RunFolder

logger = logging.getLogger(__name__)


def prepare(recipe: Recipe) -> dict[str, Any]:
    run, selection = RunFolder(recipe), Selection(recipe)
    faculty = Faculty(recipe.data, run.teacher_replies)
    check_sources(selection)
    kept = list(selection.ready)
    if selection.to_write:
        started = from_the_data(selection.to_write, selection.checker)
        faculty.check_coverage(started)
        asyncio.run(faculty.teach(started, selection.checker))
        kept += filter(selection.is_usable, started)

    kept.sort(key=lambda worked: digest(["validation", worked.problem.key]))
    held_out = round(recipe.data.validation_share * len(kept))
    files = {
        run.sft_rows: [row for worked in kept[held_out:] for row in worked.as_rows()],
        run.validation_rows: [row for worked in kept[:held_out] for row in worked.as_rows()],
        run.rl_rows: [problem.as_row() for problem in selection.rl],
        run.test_rows: [
            p.as_row() | {"id": str(number)} for number, p in enumerate(selection.test)
        ],
    }
    for path, rows in files.items():
        write_jsonl(path, rows)
    card = make_card(
        selection, faculty, kept, {path.stem: len(rows) for path, rows in files.items()}
    )
    write_card(card, run.stage("prepare"))

    if recipe.needs_rationales:
        print(format_table(card))
    for what, count in card["removed"].items():
        logger.info("Removed %s: %d", what, count)
    logger.info(
        "Rows in %s: %s",
        run.stage("prepare"),
        ", ".join(f"{n} {name}" for name, n in card["rows"].items()),
    )
    if recipe.needs_rationales and not files[run.sft_rows]:
        raise UserError(
            "No question has all four formats; the table says why. Use a better teacher or more "
            "`data.attempts`, or keep partial questions with `data.complete_only: false`."
        )
    return {}


def check_sources(selection: Selection) -> None:
    recipe, data = selection.recipe, selection.recipe.data
    if recipe.needs_rationales and not (data.questions or data.sft or data.rationales):
        raise UserError("SFT has no data. Set `data.questions`, `data.sft` or `data.rationales`.")
    if not selection.unreachable and not (
        selection.ready or selection.to_write or selection.checker.rejected or selection.rl
    ):
        removed = ", ".join(f"{what}: {count}" for what, count in (+selection.removed).items())
        raise UserError(f"No question is left to train on. Removed {removed or 'nothing'}.")
