"""The body of a Code rationale: a program, its call, and what the call returned."""

import re

from arm.grading import sandbox
from arm.method.formats import Format, Parsed


def render_code(program: str, function: str, output: str) -> str:
    """The body of a Code rationale: a program, the call, and what the call returned."""
    return f"{program}\n\n>>> {function}()\n\noutput = {output}"


def split_code(reasoning: str) -> tuple[str, str] | None:
    """A Code rationale's program and the call that runs it, or None if nothing is called."""
    call = re.search(r"^[ \t]*>>>(.+)$", reasoning, re.MULTILINE)
    return (reasoning[: call.start()].rstrip(), call[1].strip()) if call else None


def executed_answer(parsed: Parsed) -> str | None:
    """What a Code completion's program returns. In every other case, the model's own answer."""
    if (
        parsed.valid
        and parsed.format is Format.CODE
        and (code := split_code(parsed.reasoning or ""))
    ):
        return sandbox.run(*code).answer or parsed.answer
    return parsed.answer
