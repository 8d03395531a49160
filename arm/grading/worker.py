"""Runs sympy in child processes, because a thread that computes 9^9^9^9 cannot be stopped."""

import atexit
import json
import os
import subprocess
import sys
import threading
from functools import lru_cache
from pathlib import Path

_SCRIPT = Path(__file__).with_name("symbolic.py")
_slots = threading.BoundedSemaphore(min(8, max(2, os.cpu_count() or 1)))
_idle: list[subprocess.Popen[str]] = []


def symbolically_equal(prediction: str, gold: str) -> bool:
    """Raises TimeoutError if the comparison ran out of time. Safe in any thread."""
    verdict = _ask(prediction, gold)
    if verdict is None:
        raise TimeoutError(f"sympy could not compare {prediction!r} with {gold!r} in time")
    return verdict


@lru_cache(maxsize=4096)
def _ask(prediction: str, gold: str) -> bool | None:
    with _slots:
        worker = _take_worker()
        assert worker.stdin and worker.stdout
        print(json.dumps([prediction, gold]), file=worker.stdin, flush=True)
        if line := worker.stdout.readline():
            _idle.append(worker)
            return bool(json.loads(line))
        worker.communicate()  # its own alarm has killed it
        return None


def _take_worker() -> subprocess.Popen[str]:
    while True:
        try:
            worker = _idle.pop()
        except IndexError:
            return _start_worker()
        if worker.poll() is None:
            return worker


def _start_worker() -> subprocess.Popen[str]:
    # A session of its own keeps Ctrl-C away; the worker ends when its input closes.
    worker = subprocess.Popen(
        [sys.executable, "-P", _SCRIPT],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert worker.stdout
    if not worker.stdout.readline():
        raise RuntimeError("The grader's worker did not start; its error is printed above.")
    return worker


@atexit.register
def _stop_workers() -> None:
    while _idle:
        with _idle.pop() as worker:
            worker.kill()


os.register_at_fork(after_in_child=_idle.clear)
