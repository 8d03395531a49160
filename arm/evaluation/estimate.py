"""`arm estimate`: what there is to save on the user's questions, before any training."""

from pathlib import Path

from arm.config.recipe import Estimation, Evaluation, Sampling
from arm.errors import UserError
from arm.evaluation.advice import Advice, Findings
from arm.evaluation.collecting import Collector, task_sources
from arm.evaluation.next_command import next_command
from arm.evaluation.outcomes import Scored, scored
from arm.evaluation.output import check_folder
from arm.evaluation.report import write_page
from arm.evaluation.sample_log import SampleLog
from arm.evaluation.samples import RESULTS, SAMPLES
from arm.evaluation.savings import Figures, Outcomes
from arm.evaluation.table import estimate_table
from arm.inference.diagnosis import warn_if_invalid
from arm.inference.judge import Judge
from arm.method.formats import FormatSet
from arm.models.saved import formats_of
from arm.store.files import read_jsonl, write_json
from arm.store.run_folder import VERDICTS
from arm.tables import Table
from arm.tasks import golds_if_any

_CHARACTERS_PER_TOKEN = 4
_CHOICE = "best choice"
_MARK = {"command": "estimate"}  # an evaluation has the same files


def estimate(
    model: str, settings: Estimation, folder: Path, overwrite: bool = False, dry_run: bool = False
) -> Table | None:
    sources = list(map(golds_if_any, task_sources(settings)))
    has_golds = not sources[0].unlabelled
    if any(source.unlabelled == has_golds for source in sources):
        raise UserError("Some of the tasks have golds, and some have none. Estimate them apart.")
    if not has_golds and settings.k < 4:
        raise UserError(
            "Without golds, --k must be 4 or more: each half needs two replies to agree."
        )
    formats = formats_of(model, settings)
    keys = settings.model_dump(include=set(Sampling.model_fields))
    collector = Collector(model, Evaluation(**keys, modes=list(formats.names)), sources, folder)
    if dry_run:
        afresh = check_folder(folder, collector.record(**_MARK), overwrite)
        print(_spending(collector, settings, afresh))
        return None
    with collector.owning(overwrite, **_MARK), Judge(settings.judge, folder / VERDICTS) as judge:
        print(_spending(collector, settings), flush=True)
        collector.collect(judge)
        replies = ((s["completion"], s["truncated"]) for s in read_jsonl(folder / SAMPLES))
        if not settings.lenient:
            warn_if_invalid(replies, formats)
        found = scored(read_jsonl(folder / SAMPLES), formats, settings, judge)
        return _write(found, collector, settings, has_golds)


def _spending(collector: Collector, settings: Estimation, afresh: bool = False) -> str:
    requests = characters = 0
    jobs = collector.jobs() if afresh else collector.missing(SampleLog(collector.folder / SAMPLES))
    for job in jobs:
        requests += 1
        characters += sum(len(message["content"]) for message in job.problem.prompt)
    characters += requests * len(settings.system_prompt or "")
    read, written = characters // _CHARACTERS_PER_TOKEN, requests * settings.max_tokens
    money = (settings.prices[0] * read + settings.prices[1] * written) / 1000
    return (
        f"{collector.questions:,} questions x {len(collector.formats)} formats x {settings.k} "
        f"samples. This will spend {requests:,} requests, with about {read:,} tokens of questions "
        f"(the chat template's aside) and at most {written:,} of replies"
        + (f": at most about {money:,.2f} at your prices." if settings.output_price else ".")
    )


def _write(found: Scored, collector: Collector, settings: Estimation, has_golds: bool) -> Table:
    formats, outcomes, folder = collector.formats, found.outcomes, collector.folder
    max_loss = settings.max_loss / 100
    overall = _ways(outcomes, formats, max_loss)
    fixed, choice = {name: overall[name] for name in formats.names}, overall[_CHOICE]
    priced, measure = bool(settings.output_price), "accuracy" if has_golds else "agreement"
    count = len(found.tasks)
    findings = Findings(fixed, choice, found.shares, count, has_golds, priced, max_loss)
    advice, lines = findings.verdict()
    if settings.temperature == 0:
        lines.append(
            "At temperature 0 the samples repeat, so the best choice counts lucky guesses."
        )
    if found.left_out:
        lines.append(f"{found.left_out:,} question(s) lack a reply or a verdict, and are left out.")
    if found.example:
        lines.append(f"Answers were found and compared like this one: {found.example}")
    if advice is Advice.CHOOSE and settings.base_url and not formats.marks_answers:
        lines.append("Training needs the weights, so --model must be their folder or Hub id.")
    command = next_command(advice, collector.model, settings, formats, has_golds, count)
    lines.append(f"{'Next' if advice is Advice.CHOOSE else 'To look closer'}: {command}")

    names = dict.fromkeys(found.tasks.tolist())
    by_task = {
        task: _ways(outcomes.of_questions(found.tasks == task), formats, max_loss) for task in names
    }
    table = estimate_table(
        by_task | {"all": overall} if len(names) > 1 else by_task, findings.dearest, measure, priced
    )
    note = (
        "Intervals are 95%, over questions. Savings count prompt tokens too. The best choice picks "
        "each question's format on half of its samples, and is scored on the other half."
    )
    title = f"What {collector.model} could save"
    write_page(
        folder / "report.html", title=title, verdict=lines, figures={}, note=note, tables=[table]
    )
    results = {
        "verdict": lines,
        "advice": advice,
        "next_command": command,
        "n": count,
        measure: {name: figures["score"] for name, figures in fixed.items()},
        "formats": {name: {**figures, **found.shares[name]} for name, figures in fixed.items()},
        "best_choice": {
            **choice,
            "format_share": dict(
                zip(formats.names, outcomes.best_choice(max_loss)[1], strict=True)
            ),
        },
        "tasks": by_task,
        "refused": collector.refusals.listed,
    }
    write_json(folder / RESULTS, results)
    return table


def _ways(outcomes: Outcomes, formats: FormatSet, max_loss: float) -> dict[str, Figures]:
    fixed = {str(name): outcomes.always(index) for index, name in enumerate(formats.names)}
    return fixed | {_CHOICE: outcomes.best_choice(max_loss)[0]}
