"""`--dry_run`: validate a recipe and print its plan, with no weights, requests or written files."""

from collections.abc import Iterable, Sequence

from arm import launcher, pipeline
from arm.data.prepare import check_sources
from arm.data.selection import Selection
from arm.data.teachers import Faculty, from_the_data
from arm.errors import Unreachable
from arm.formats import Format
from arm.recipe import Recipe
from arm.run_folder import RunFolder
from arm.tables import printable
from arm.training import plan


def dry_run(recipe: Recipe, stages: Sequence[str] | None = None, overwrite: bool = False) -> None:
    folder, processes = RunFolder(recipe), launcher.process_count(recipe)
    stages = [stage for stage in stages or [] if stage in folder.stages] or folder.stages
    pipeline.check(recipe, stages, overwrite, dry=True)
    todo = [stage for stage in stages if not folder.is_done(stage) or folder.changes(stage)]
    _section("run", [f"folder {folder.root}", f"stages to run: {', '.join(todo) or 'none'}"])

    selection = Selection(recipe, skip_unreachable=True)
    check_sources(selection)
    unchecked = [
        *selection.unreachable,
        *(f"{name} is not installed" for name in plan.missing_packages(recipe)),
    ]
    known = not selection.unreachable
    faculty = Faculty(recipe.data, folder.teacher_replies)
    started = from_the_data(selection.to_write, selection.checker)
    faculty.check_coverage(started)
    counts = (
        f"{len(selection.ready) + len(started):,} SFT, {len(selection.rl):,} RL and "
        f"{len(selection.test):,} held-out questions"
    )
    removed = (f"removed {what}: {count:,}" for what, count in (+selection.removed).items())
    _section("data", [counts + ("" if known else ", from the sources in reach"), *removed])
    if faculty.tutors:
        _section("teachers", faculty.estimate(started))
        unchecked += [
            "the teachers were not contacted",
            *(f"${key} is not set" for key in faculty.missing_keys()),
        ]

    sft_rows = [row for worked in selection.ready for row in worked.as_rows()]
    samples = sft_rows or [row for worked in started[:1] for row in worked.as_rows()]
    try:
        _section(
            "model", list(plan.describe_model(recipe, samples, [p.as_row() for p in selection.rl]))
        )
    except Unreachable as error:
        unchecked.append(str(error))

    if "sft" in stages:
        rows = round(
            (len(sft_rows) + len(Format) * len(started)) * (1 - recipe.data.validation_share)
        )
        _section("sft", plan.describe_sft(recipe, processes, rows if known else None))
    if "grpo" in stages:
        _section(
            "grpo", plan.describe_grpo(recipe, processes, len(selection.rl) if known else None)
        )
    if "eval" in stages and recipe.eval:
        tasks = [task.path for task in recipe.eval.tasks] + ["the held-out questions"] * bool(
            recipe.data.questions
        )
        _section(
            "eval",
            [
                f"tasks: {', '.join(tasks)}",
                f"modes: {', '.join(recipe.eval.modes)}; k = {recipe.eval.k}",
            ],
        )
    if unchecked:
        _section("not checked", dict.fromkeys(unchecked))


def _section(title: str, lines: Iterable[str]) -> None:
    print(title, *(f"  {printable(line)}" for line in lines), sep="\n")
