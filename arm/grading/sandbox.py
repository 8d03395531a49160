"""Runs model-written code in Monty, an interpreter for a subset of Python with no way out.

A program has no files, network or environment, and runs in a worker process under limits.
"""

import ast
import atexit
import builtins
import threading
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from pydantic_monty import Monty, MontyError, MontyRuntimeError, MontySyntaxError

TIME_LIMIT_SECONDS = 2.0
MEMORY_LIMIT_BYTES = 256 * 2**20
MAX_PROGRAM_CHARACTERS = 100_000
MAX_OUTPUT_CHARACTERS = 10_000

# The text is made inside the sandbox, where a huge value meets the limits.
_REPORT = """
_output = {call}
_answer = _output['answer']
if isinstance(_answer, float) and _answer % 1 == 0:
    _answer = int(_answer)
assert _answer is not None and len(repr(_output)) <= {limit}
[repr(_output), str(_answer)]
"""


class Outcome(StrEnum):
    RAN = "ran"
    FAILED = "code_failed"  # an error, a limit, or no `answer` in what it returned
    UNSUPPORTED = "code_unsupported"  # Python that the sandbox lacks, such as sympy


@dataclass(frozen=True)
class Execution:
    outcome: Outcome
    output: str = ""
    answer: str | None = None


def run(program: str, call: str) -> Execution:
    """Run `program`, then the expression `call`, which must give a dict with an `answer`."""
    source = program + _REPORT.format(call=call, limit=MAX_OUTPUT_CHARACTERS)
    if len(source) > MAX_PROGRAM_CHARACTERS or syntax_tree(source) is None:
        return Execution(Outcome.FAILED)
    with _starting:
        pool = _pool()
    try:
        with pool.checkout(
            limits={"max_feed_duration_secs": TIME_LIMIT_SECONDS, "max_memory": MEMORY_LIMIT_BYTES},
            os_policy={"sleep": "zero", "random_start": {"seed": 0}},
        ) as session:
            output, answer = session.feed_run(source, print_callback=lambda stream, text: None)
    except MontyError as error:
        return Execution(Outcome.UNSUPPORTED if _is_a_gap(error) else Outcome.FAILED)
    return Execution(Outcome.RAN, output, answer)


def syntax_tree(source: str) -> ast.Module | None:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _is_a_gap(error: MontyError) -> bool:
    """Whether CPython might have run what the sandbox could not."""
    match error.exception() if isinstance(error, MontyRuntimeError) else error:
        case ImportError() | NotImplementedError() | MontySyntaxError():
            return True
        case AttributeError() as missing:
            return str(missing).startswith("module ")
        case NameError() as missing:
            return any(f"'{name}'" in str(missing) for name in dir(builtins))
    return False


_starting = threading.Lock()


@cache
def _pool() -> Monty:
    pool = Monty(request_timeout=2 * TIME_LIMIT_SECONDS).__enter__()
    atexit.register(pool.__exit__)
    return pool
