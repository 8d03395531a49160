"""A sample is one graded reply, as a row of `samples.jsonl`."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from arm.config.recipe import Scoring
from arm.errors import UserError
from arm.files import read_jsonl
from arm.grading import Verdict, grade, infer_kind
from arm.inference.consensus import arbiters_answer
from arm.method.answers import any_answer
from arm.method.code import executed_answer
from arm.method.formats import parse

Sample = dict[str, Any]
Setting = tuple[str, str, int | None]  # task, mode, token budget

SAMPLES = "samples.jsonl"
DERIVED = "derived.jsonl"  # consensus and oracle, as `arm score` works them out
RESULTS = "results.json"


def graded(row: Sample, scoring: Scoring) -> Sample:
    """`row` has a mode, a question, an answer (the gold) and a completion."""
    parsed, question = parse(row["completion"]), row["question"]
    kind = row.get("kind") or infer_kind(row["answer"], question)
    prediction = executed_answer(parsed) if scoring.run_code else parsed.answer
    if row["mode"] == "consensus":
        prediction = prediction or arbiters_answer(row["completion"])
    if scoring.lenient and not prediction and not row.get("truncated"):
        prediction = any_answer(row["completion"], kind, question)
    verdict = grade(prediction, row["answer"], kind, question)
    return row | {
        "kind": kind,
        "format": parsed.format,
        "valid": parsed.valid,
        "prediction": prediction,
        "correct": verdict is Verdict.CORRECT,
        "grader_gave_up": verdict is Verdict.GAVE_UP,
    }


def setting_of(sample: Sample) -> Setting:
    return sample["task"], sample["mode"], sample.get("token_budget")


def setting_label(mode: str, token_budget: int | None) -> str:
    return mode if token_budget is None else f"budget {token_budget}"


def stored_samples(folder: Path) -> Iterator[Sample]:
    return chain(read_jsonl(folder / SAMPLES), read_jsonl(folder / DERIVED))


def evaluation_folder(folder: Path) -> Path:
    """A run's folder stands for the evaluation in it."""
    for candidate in (folder, folder / "eval"):
        if (candidate / RESULTS).exists():
            return candidate
    raise UserError(f"There is no finished evaluation ({RESULTS}) in {folder}.")


def grouped(samples: Iterable[Sample], key: Callable[[Sample], Any]) -> Iterator[list[Sample]]:
    """Samples with equal keys, in order of first appearance. Sorted on disk, to spare memory."""
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE samples (key TEXT, sample TEXT)")
        rows = ((json.dumps(key(sample)), json.dumps(sample)) for sample in samples)
        database.executemany("INSERT INTO samples VALUES (?, ?)", rows)
        database.execute("CREATE INDEX by_key ON samples (key)")
        ordered = database.execute(
            "SELECT key, sample FROM (SELECT key, min(rowid) AS first FROM samples GROUP BY key)"
            " JOIN samples USING (key) ORDER BY first, samples.rowid"
        )
        for _, group in groupby(ordered, key=lambda row: row[0]):
            yield [json.loads(sample) for _, sample in group]
