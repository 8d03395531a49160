"""A question's rationales, the check that each must pass, and the count of those that fail."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from arm.grading import is_correct
from arm.method.formats import FormatSet
from arm.store.rows import RationaleRow
from arm.tasks.messages import is_text
from arm.tasks.problem import Problem


@dataclass
class Worked:
    problem: Problem
    completions: dict[str, str] = field(default_factory=dict)  # by format

    def as_rows(self, formats: FormatSet) -> list[RationaleRow]:
        return [
            RationaleRow(
                task=self.problem.task,
                prompt=self.problem.prompt,
                answer=self.problem.answer,
                kind=self.problem.kind,
                completion=[{"role": "assistant", "content": text}],
                format=str(name),
            )
            for name in formats.names
            if (text := self.completions.get(name))
        ]


class Checker:
    def __init__(self, formats: FormatSet, max_characters: int | None) -> None:
        self.formats, self.max_characters = formats, max_characters
        self.rejected: dict[str, Counter[str]] = defaultdict(Counter)  # by format, then by cause
        self.passed: Counter[str] = Counter()

    def offer(self, worked: Worked, completion: str) -> bool:
        """Keep a completion if its layout is valid and its answer right."""
        parsed, problem = self.formats.parse(completion), worked.problem
        if parsed.format is None or not parsed.valid:
            cause = "invalid_layout"
        elif not is_text(completion):
            cause = "broken_character"
        elif parsed.reasoning == "":
            cause = "empty"
        elif not is_correct(parsed.answer, problem.answer, problem.kind, problem.question):
            cause = "wrong_answer"
        elif len(completion) > (self.max_characters or len(completion)):
            cause = "too_long"
        elif parsed.format in worked.completions:
            cause = "duplicate"
        else:
            worked.completions[parsed.format] = completion.strip()
            self.passed[parsed.format] += 1
            return True
        self.reject(parsed.format, cause)
        return False

    def reject(self, format: str | None, cause: str) -> None:
        self.rejected[format or "none"][cause] += 1
