"""A question with its gold answer, and how a row of any usual shape becomes one."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from arm.config.recipe import Columns, Source
from arm.errors import UserError
from arm.grading import KINDS, infer_kind
from arm.grading.wrappers import last_box
from arm.store.rows import QuestionRow
from arm.tasks.messages import Messages, as_messages, check_is_text, question_text
from arm.tasks.options import gold_letter, read_options, with_options
from arm.tasks.rows import Row, cell_text, column_key

USUAL_NAMES = {
    "question": ("question", "problem", "prompt", "input", "messages"),
    "answer": ("answer", "ground_truth", "correct", "answerkey", "target", "reward_model"),
    "options": ("options", "choices"),
    "rationale": ("rationale",),
    "id": ("id",),
}
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:VALUE|REF|DIV/0|NUM|NULL)!)")
_DECIMAL_COMMA = re.compile(r"-?(?:0,\d+|\d+,(?!\d{3}$)\d+)")


class NoAnswer(UserError):
    """A row's gold is empty."""


@dataclass(frozen=True)
class Problem:
    id: str
    task: str
    prompt: Messages
    answer: str
    kind: str
    difficulty: str | None = None
    rationale: str | None = None
    completions: tuple[str, ...] = ()  # finished ones, where the task itself can write them

    @property
    def question(self) -> str:
        return question_text(self.prompt)

    @property
    def key(self) -> str:
        return question_key(self.prompt)

    def as_row(self) -> QuestionRow:
        return QuestionRow(
            id=self.id,
            task=self.task,
            prompt=self.prompt,
            answer=self.answer,
            kind=self.kind,
            difficulty=self.difficulty,
        )


def question_key(prompt: Messages) -> str:
    """Two questions are the same if they differ only in letter case, spacing or system prompt."""
    said = "".join(message["content"] for message in prompt if message["role"] != "system")
    return "".join(said.casefold().split())


def find_columns(role: str, columns: Columns, present: Container[str]) -> list[str]:
    """The columns that play a role: those that the user named, else the first usual one present."""
    if named := getattr(columns, role):
        return [column_key(name) for name in ([named] if isinstance(named, str) else named)]
    return [name for name in USUAL_NAMES.get(role, ()) if name in present][:1]


def has_columns(columns: Columns, present: set[str], need_answer: bool = True) -> bool:
    roles = ["question"] + [_gold_role(columns)] * need_answer
    found = [find_columns(role, columns, present) for role in roles]
    return all(names and present.issuperset(names) for names in found)


def read_prompt(row: Row, source: Source) -> Messages:
    parts = _cells("question", source.columns, row, required=True)
    if isinstance(parts[0], list):
        return as_messages(read_messages(parts[0]), source.system_prompt)
    question = " ".join(filter(None, map(cell_text, parts)))
    if not question:
        raise UserError("the question is empty")
    question = with_options(question, read_options(_cells("options", source.columns, row)))
    return as_messages(question, source.system_prompt)


def read_problem(row: Row, source: Source, number: int) -> Problem:
    prompt, columns = read_prompt(row, source), source.columns
    check_is_text(prompt)
    question = question_text(prompt)
    gold, rationale = read_gold(row, columns)
    if options := read_options(_cells("options", columns, row)):
        gold = gold_letter(gold, options, is_index=bool(columns.index))
    kind, from_table = source.kind or read_kind(row), source.path.lower().endswith((".csv", ".tsv"))
    if from_table and not kind and _DECIMAL_COMMA.fullmatch(gold):
        raise UserError(
            f"the answer {gold!r} may be a decimal or a list; write {gold.replace(',', '.')!r} "
            f"or {gold.replace(',', ', ')!r}"
        )
    return Problem(
        id=_first_text("id", columns, row) or str(number),
        task=source.name or source.path,
        prompt=prompt,
        answer=gold,
        kind=kind or infer_kind(gold, question),
        difficulty=source.difficulty or cell_text(row.get("difficulty")) or None,
        rationale=_first_text("rationale", columns, row) or rationale,
    )


def read_gold(row: Row, columns: Columns) -> tuple[str, str | None]:
    """The gold, and the worked solution if they share a cell, as in GSM8K's `... #### 18`."""
    cell = _cells(_gold_role(columns), columns, row, required=True)[0]
    if isinstance(cell, dict) and "ground_truth" in cell:  # verl's `reward_model`
        cell = cell["ground_truth"]
    working, marker, gold = cell_text(cell).rpartition("\n####")
    if columns.solution and not marker:
        working, gold = gold, last_box(re.sub(r"\\boxed ([^$]+)", r"\\boxed{\1}", gold)) or ""
    if not gold.strip():
        raise NoAnswer("the answer is empty")
    if _SPREADSHEET_ERROR.fullmatch(gold):
        raise UserError(f"the answer is a spreadsheet's error, {gold}")
    return gold.strip(), working.strip() or None


def read_kind(row: Row) -> str | None:
    """A data file may name a built-in kind only: a dotted path would let it run code."""
    kind = cell_text(row.get("kind")).lower()
    if kind and kind not in KINDS:
        raise UserError(f"the kind {kind!r} is not one of {', '.join(KINDS)}; set `kind` yourself")
    return kind or None


def read_messages(cell: list[Any]) -> Messages:
    if not cell or not all(
        isinstance(m, dict) and m.get("role") and m.get("content") for m in cell
    ):
        raise UserError("chat messages need a `role` and a `content` each")
    return [
        {"role": cell_text(m["role"]).lower(), "content": cell_text(m["content"])} for m in cell
    ]


def _gold_role(columns: Columns) -> str:
    return "solution" if columns.solution else "index" if columns.index else "answer"


def _cells(role: str, columns: Columns, row: Row, required: bool = False) -> list[Any]:
    names = find_columns(role, columns, row)
    if missing := [name for name in names if name not in row] or [role] * (required and not names):
        raise UserError(
            f"no column '{missing[0]}' among {', '.join(row)}; name yours under `columns.{role}`"
        )
    return [row[name] for name in names]


def _first_text(role: str, columns: Columns, row: Row) -> str:
    return "".join(map(cell_text, _cells(role, columns, row)))
