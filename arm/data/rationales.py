"""A question's rationales, the check that each must pass, and the count of those that fail."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from arm.grading import is_correct
from arm.method.formats import Format, parse
from arm.tasks.problem import Problem


@dataclass
class Worked:
    problem: Problem
    completions: dict[Format, str] = field(default_factory=dict)

    def as_rows(self) -> list[dict[str, Any]]:
        """TRL's conversational prompt-completion layout, with our own columns beside it."""
        shared = {key: getattr(self.problem, key) for key in ("task", "prompt", "answer", "kind")}
        return [
            shared
            | {"completion": [{"role": "assistant", "content": text}], "format": format.value}
            for format in Format
            if (text := self.completions.get(format))
        ]


class Checker:
    def __init__(self, max_characters: int | None) -> None:
        self.max_characters = max_characters
        self.rejected: dict[str, Counter[str]] = defaultdict(Counter)  # by format, then by cause
        self.passed: Counter[str] = Counter()

    def offer(self, worked: Worked, completion: str) -> bool:
        """Keep a completion if its layout is valid and its answer right."""
        parsed, problem = parse(completion), worked.problem
        if parsed.format is None or not parsed.valid:
            cause = "invalid_layout"
        elif parsed.format is not Format.DIRECT and not parsed.reasoning:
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

    def reject(self, format: Format | None, cause: str) -> None:
        self.rejected[format or "none"][cause] += 1
