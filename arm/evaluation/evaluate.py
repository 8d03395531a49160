"""Evaluates a model. Samples are written as they come, so an interrupted evaluation resumes."""

import logging
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from arm.config.recipe import Evaluation, Generation, Source
from arm.errors import Unreachable, UserError
from arm.evaluation.output import check_inputs, claim_folder, write_results
from arm.evaluation.sample_log import Key, SampleLog
from arm.evaluation.samples import RESULTS, SAMPLES, graded
from arm.inference.futures import as_they_come
from arm.inference.modes import Reply, check_modes
from arm.inference.reasoner import CALIBRATION_QUESTIONS, Reasoner
from arm.models.backends.protocol import Refused
from arm.models.backends.refusals import Refusals
from arm.models.saved import formats_of
from arm.store.fingerprints import model_digest, without_incidentals
from arm.store.lock import owning
from arm.store.rows import Draft, Result, Sample, Ungraded
from arm.tables import printable
from arm.tasks import describe_columns, problems, resolve, sample
from arm.tasks.digests import source_digests
from arm.tasks.problem import Problem

logger = logging.getLogger(__name__)


class Job(NamedTuple):
    problem: Problem
    mode: str
    token_budget: int | None
    number: int  # which of the k

    @property
    def key(self) -> Key:
        return self.problem.task, self.problem.id, self.mode, self.token_budget, self.number


def evaluate(
    model: str,
    settings: Evaluation,
    folder: Path,
    overwrite: bool = False,
    curves: Path | None = None,
) -> list[Result]:
    """`curves` is a metrics file of RL, for the report."""
    formats = formats_of(model, settings)
    check_modes(settings.modes, formats, settings.voters)
    sources = task_sources(settings)
    counts = [count_questions(source) for source in sources]  # a bad row fails before a model loads
    record = without_incidentals(settings.record(formats))
    record |= {"model": model, "weights": model_digest(model), "sources": source_digests(sources)}
    check_inputs(folder, sources)
    with owning(folder):
        claim_folder(folder, record, overwrite)
        log, refusals = SampleLog(folder / SAMPLES), Refusals(sum(counts))
        if left := sum(job.key not in log for job in _jobs(sources, settings)):
            total = sum(counts) * len(_settings(settings)) * settings.k
            jobs = (job for job in _jobs(sources, settings) if job.key not in log)
            with _reasoner(model, settings, sources, sum(counts)) as reasoner, log:
                samples = _generate(reasoner, jobs, settings, refusals)
                for row in tqdm(samples, "evaluating", total, initial=total - left, mininterval=1):
                    (folder / RESULTS).unlink(missing_ok=True)  # they would lack this sample
                    log.add(row)
        log.put_in_order(job.key for job in _jobs(sources, settings))
        return write_results(folder, model, formats, settings.lenient, curves, refusals.listed)


@contextmanager
def _reasoner(
    model: str, settings: Evaluation, sources: list[Source], questions: int
) -> Iterator[Reasoner]:
    generation = settings.model_dump(include=set(Generation.model_fields))
    generation["seed"] = settings.seed or 0  # so that a resumed evaluation draws the same
    with Reasoner(model, **generation) as reasoner:
        if settings.token_budget:
            stride = max(1, questions // CALIBRATION_QUESTIONS)
            every = (problem.prompt for source in sources for problem in _problems(source))
            reasoner.calibrate(list(islice(every, 0, None, stride)))
        yield reasoner


def describe(settings: Evaluation) -> Iterator[str]:
    """The plan of a dry run."""
    replies = len(_settings(settings)) * settings.k
    for source in task_sources(settings):
        try:
            yield f"{source.name}: {count_questions(source):,} questions, {replies} replies to each"
        except Unreachable as error:
            yield f"not checked: {error}"


def task_sources(settings: Evaluation) -> list[Source]:
    if not settings.tasks:
        raise UserError("Name what to evaluate on, such as `--tasks gsm8k` or `--tasks mine.csv`.")
    defaults = settings.model_dump(include={"kind", "limit"}, exclude_none=True)
    sources = resolve(settings.tasks, "test", settings.data_dir, **defaults)
    names = [source.name for source in sources]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"Two tasks are named '{twice[0]}'. Give each a `name` of its own.")
    return sources


def count_questions(source: Source) -> int:
    ids: set[int] = set()
    left_out: Counter[str] = Counter()
    for problem in _problems(source, left_out):
        if hash(problem.id) in ids:
            raise UserError(f"{source.path}: two questions have the id '{problem.id}'.")
        ids.add(hash(problem.id))
    for line in describe_columns(source):
        logger.info("%s", printable(line))
    for what, count in left_out.items():
        logger.info("%s leaves out %s: %d", source.name, what, count)
    return len(ids)


def _problems(source: Source, left_out: Counter[str] | None = None) -> Iterator[Problem]:
    return iter(sample(problems(source, left_out), source.limit, attrgetter("key")))


def _settings(settings: Evaluation) -> list[tuple[str, int | None]]:
    modes = [(mode, None) for mode in settings.modes]
    return list(
        dict.fromkeys([*modes, *(("adaptive", budget) for budget in settings.token_budget)])
    )


def _jobs(sources: list[Source], settings: Evaluation) -> Iterator[Job]:
    for source in sources:
        for mode, budget in _settings(settings):
            for problem in _problems(source):
                yield from (Job(problem, mode, budget, number) for number in range(settings.k))


def _generate(
    reasoner: Reasoner, jobs: Iterator[Job], settings: Evaluation, refusals: Refusals
) -> Iterator[Sample]:
    def submit(job: Job) -> Future[Reply]:
        problem, mode, budget, number = job
        return reasoner.submit(problem.prompt, mode, budget, sample=number, kind=problem.kind)

    for (problem, mode, budget, number), future in as_they_come(jobs, submit):
        try:
            reply = future.result()
        except Refused as refusal:
            refusals.add(problem.task, problem.id, problem.question, refusal)
            continue
        refusals.answered()
        row: Ungraded = {
            "id": problem.id,
            "task": problem.task,
            "difficulty": problem.difficulty,
            "kind": problem.kind,
            "question": problem.question,
            "answer": problem.answer,
            "mode": mode,
            "token_budget": budget,
            "sample": number,
            "completion": reply.completion,
            "tokens": reply.tokens,
            "truncated": reply.truncated,
        }
        if problem.prompt_digest:
            row["prompt_digest"] = problem.prompt_digest
        if len(reply.drafts) > 1:
            row["drafts"] = list(map(_stored, reply.drafts))
        yield graded(row, settings, reasoner.formats)


def _stored(reply: Reply) -> Draft:
    return {"completion": reply.completion, "tokens": reply.tokens, "truncated": reply.truncated}
