"""Teacher requests a second, with 32 at once and with one, when each reply takes 50 ms.

    python benchmarks/teachers.py

The time includes checking each reply, running its code and storing it.
"""

import asyncio
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from stub_server import start_stub_server

from arm.config.recipe import Data
from arm.data.rationales import Checker
from arm.data.teachers import Faculty, from_the_data
from arm.tasks.messages import as_messages
from arm.tasks.problem import Problem


def requests_per_second(url: str, concurrency: int, questions: int) -> float:
    data = Data(
        teachers={"default": {"model": "teacher", "base_url": url}}, concurrency=concurrency
    )
    problems = [
        Problem(str(i), "sums", as_messages(f"{i}: 3 + 4?"), "7", "math") for i in range(questions)
    ]
    with TemporaryDirectory() as folder:
        checker, faculty = Checker(None), Faculty(data, Path(folder, "replies.jsonl"))
        started = time.perf_counter()
        asyncio.run(faculty.teach(from_the_data(problems, checker), checker))
        assert not checker.rejected
        return len(faculty.store.replies) / (time.perf_counter() - started)


def main() -> None:
    url = start_stub_server()
    requests_per_second(url, 1, 1)  # imports
    serial, concurrent = requests_per_second(url, 1, 40), requests_per_second(url, 32, 1600)
    print(
        json.dumps(
            {
                "serial": round(serial, 1),
                "concurrent": round(concurrent, 1),
                "speedup": round(concurrent / serial, 1),
            }
        )
    )


if __name__ == "__main__":
    main()
