"""The body of a Code rationale: a program, its call, and what the call returned."""

import re

from arm.grading import sandbox


def render_code(program: str, function: str, output: str) -> str:
    """The body of a Code rationale: a program, the call, and what the call returned."""
    return f"{program}\n\n>>> {function}()\n\noutput = {output}"


def split_code(reasoning: str) -> tuple[str, str] | None:
    """A Code rationale's program and the call that runs it, or None if nothing is called."""
    call = re.search(r"^[ \t]*>>>(.+)$", reasoning, re.MULTILINE)
    return (reasoning[: call.start()].rstrip(), call[1].strip()) if call else None


def executed_answer(reasoning: str) -> str | None:
    """What the program returns, if it runs."""
    code = split_code(reasoning)
    return sandbox.run(*code).answer if code else None
