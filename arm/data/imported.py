"""Finished rationales from files: chat `messages`, `instruction`/`output`, or prompt/completion."""

from collections import defaultdict
from collections.abc import Iterator

from arm.config.recipe import Source
from arm.errors import UserError
from arm.grading import infer_kind
from arm.grading.votes import majority
from arm.method.formats import FormatSet, Parsed, parse
from arm.tasks import convert, read_rows
from arm.tasks.messages import Messages, as_messages, question_text
from arm.tasks.problem import (
    Problem,
    find_columns,
    question_key,
    read_gold,
    read_kind,
    read_messages,
    read_prompt,
)
from arm.tasks.rows import Row, cell_text

_Read = tuple[Messages, str, str | None, str | None]  # prompt, completion, gold, kind


def read_rationales(source: Source, formats: FormatSet) -> Iterator[tuple[Problem, list[str]]]:
    """Each question with its completions, unchecked.

    Where a file has no answer column, the gold is the answer that most of a question's rationales
    give, and Direct's in a tie.
    """
    by_question: dict[str, list[_Read]] = defaultdict(list)
    rows = read_rows(source, lambda names: bool(names & {"completion", "output"}))
    for read in convert(rows, lambda row, _: _read(row, source)):
        by_question[question_key(read[0])].append(read)

    for number, reads in enumerate(by_question.values()):
        prompt, _, gold, kind = reads[0]
        completions = sorted(
            (read[1] for read in reads),
            key=lambda text: _parsed(text, formats).reasoning is not None,
        )
        question, kind = question_text(prompt), source.kind or kind
        if gold is None:
            answers = [_parsed(completion, formats).answer for completion in completions]
            gold = answers[majority(answers, kind, question) or 0] or ""
        task = source.name or source.path
        yield (
            Problem(str(number), task, prompt, gold, kind or infer_kind(gold, question)),
            completions,
        )


def _parsed(completion: str, formats: FormatSet) -> Parsed:
    """A rationale in a format that is not wanted still has a say in the gold."""
    parsed = formats.parse(completion)
    return parsed if parsed.format else parse(completion)


def _read(row: Row, source: Source) -> _Read:
    if isinstance(row.get("messages"), list):
        *prompt, reply = read_messages(row["messages"])
        if reply["role"] != "assistant" or not prompt:
            raise UserError("`messages` must end with the assistant's reply to a question")
        prompt, completion = as_messages(prompt, source.system_prompt), reply["content"]
    elif "instruction" in row and "output" in row:
        question = "\n".join(
            filter(None, (cell_text(row["instruction"]), cell_text(row.get("input"))))
        )
        prompt = read_prompt({"question": question}, source)
        completion = cell_text(row["output"])
    elif "completion" in row:
        cell = row["completion"]
        completion = (
            read_messages(cell)[0]["content"] if isinstance(cell, list) else cell_text(cell)
        )
        prompt = read_prompt(row, source)
    else:
        raise UserError(
            "expected `messages`, `instruction` and `output`, or `prompt` and `completion`"
        )
    has_gold = source.columns.solution or find_columns("answer", source.columns, row)
    return (
        prompt,
        completion,
        read_gold(row, source.columns)[0] if has_gold else None,
        read_kind(row),
    )
