"""`arm score`: grades stored completions, with no model."""

import re
from collections.abc import Iterator
from pathlib import Path

from arm.config.recipe import Scoring, Source
from arm.errors import UserError
from arm.evaluation.metrics import Result
from arm.evaluation.output import claim_folder, write_results
from arm.evaluation.samples import DERIVED, SAMPLES, Sample, graded, grouped
from arm.files import read_jsonl, write_jsonl
from arm.grading import comparison
from arm.inference.consensus import Consensus
from arm.method.formats import Format
from arm.store.fingerprints import source_digests
from arm.tasks import convert
from arm.tasks.problem import has_columns, read_problem
from arm.tasks.rows import Row, cell_text, read_file


def score(file: str, settings: Scoring, folder: Path, overwrite: bool = False) -> list[Result]:
    source = Source(path=file, name=Path(file).stem, kind=settings.kind)
    if settings.kind:
        comparison(settings.kind)
    if Path(file).resolve() in ((folder / name).resolve() for name in (SAMPLES, DERIVED)):
        raise UserError(
            f"Scoring into {folder} would overwrite the input. Choose another --output_dir."
        )
    for _ in _read(source):  # a bad row fails before anything is written
        pass
    record = settings.model_dump(mode="json", exclude_defaults=True)
    claim_folder(folder, record | {"sources": source_digests([source])}, overwrite)

    write_jsonl(folder / SAMPLES, (graded(row, settings) for row in _read(source)))
    write_jsonl(folder / DERIVED, _derive(folder / SAMPLES, settings))
    return write_results(folder, file, settings.lenient)


def _read(source: Source) -> Iterator[Sample]:
    def is_header(names: set[str]) -> bool:
        return "completion" in names and has_columns(source.columns, names)

    def read(row: Row, number: int) -> Sample:
        if "completion" not in row:
            raise UserError(f"no column 'completion' among {', '.join(row)}")
        problem = read_problem(row, source, number)
        return row | {
            "id": problem.id,
            "task": cell_text(row.get("task")) or problem.task,
            "mode": cell_text(row.get("mode")).lower() or "adaptive",
            "token_budget": _count(row, "token_budget"),
            "difficulty": problem.difficulty,
            "kind": problem.kind,
            "question": problem.question,
            "answer": problem.answer,
            "completion": cell_text(row["completion"]),
            "tokens": _count(row, "tokens"),
            **{key: _count(row, key) for key in row.keys() & {"tokens_paper_rule"}},
            "truncated": cell_text(row.get("truncated")).lower() in ("true", "1", "yes"),
        }

    return convert(read_file(source.path, is_header), read)


def _count(row: Row, column: str) -> int | None:
    text = cell_text(row.get(column))
    if text and not re.fullmatch(r"\d{1,12}(\.0{1,2})?", text):
        raise UserError(f"`{column}` must be a whole number without separators, not {text!r}")
    return int(float(text)) if text else None


def _derive(samples: Path, settings: Scoring) -> Iterator[Sample]:
    """Consensus and oracle, for each question that has all four forced formats."""
    rule = Consensus(settings.voters, settings.full_consensus)
    for question in grouped(read_jsonl(samples), lambda sample: (sample["task"], sample["id"])):
        if len({sample["question"] for sample in question}) > 1:
            raise UserError(
                f"Different questions of '{question[0]['task']}' have the id '{question[0]['id']}'."
            )
        forced = [[sample for sample in question if sample["mode"] == format] for format in Format]
        given = {sample["mode"] for sample in question}
        for four in zip(*forced, strict=False):
            drafts = dict(zip(Format, four, strict=True))
            if "consensus" not in given:
                paper = _replay(Consensus(ask_everyone=True), drafts)
                reply = _replay(rule, drafts) | {"tokens_paper_rule": paper["tokens"]}
                yield graded(reply, settings)
            if "oracle" not in given:
                # The cheapest right one, else the cheapest: a bound that includes lucky guesses.
                yield min(four, key=lambda draft: (not draft["correct"], draft["tokens"] or 0)) | {
                    "mode": "oracle"
                }


def _replay(rule: Consensus, drafts: dict[Format, Sample]) -> Sample:
    answers: dict[Format, str | None] = {}
    any_draft = drafts[Format.DIRECT]
    while format := rule.next_format(answers, any_draft["kind"], any_draft["question"]):
        answers[format] = drafts[format]["prediction"]
    costs = [drafts[format]["tokens"] for format in answers]
    return drafts[rule.winner(answers)] | {
        "mode": "consensus",
        "tokens": None if None in costs else sum(costs),
    }
