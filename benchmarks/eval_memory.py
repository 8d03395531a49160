"""Peak memory of `arm eval` at the size of the paper's suite, and at ten times that.

    python benchmarks/eval_memory.py [QUESTIONS]

The model is a stub server, so that only the evaluation's memory counts.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from stub_server import start_stub_server

from arm.store.files import write_jsonl

PAPER_QUESTIONS = 14_881


def peak_megabytes(url: str, questions: int) -> float:
    with TemporaryDirectory() as folder:
        task = Path(folder, "task.jsonl")
        write_jsonl(
            task, ({"question": f"{i}: " + "word " * 60, "answer": "7"} for i in range(questions))
        )
        flags = [
            "--model",
            "stub",
            "--base_url",
            url,
            "--tasks",
            task,
            "--output_dir",
            folder,
            "--lenient",
        ]
        child = subprocess.Popen(
            [sys.executable, "-m", "arm", "eval", *flags], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        return usage.ru_maxrss / 1024


def main() -> None:
    url = start_stub_server()
    questions = int(sys.argv[1]) if sys.argv[1:] else PAPER_QUESTIONS
    once, tenfold = (peak_megabytes(url, questions * times) for times in (1, 10))
    print(
        json.dumps(
            {
                "megabytes": round(once),
                "megabytes_at_ten_times": round(tenfold),
                "ratio": round(tenfold / once, 2),
            }
        )
    )


if __name__ == "__main__":
    main()
