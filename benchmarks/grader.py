"""The grader beside math-verify alone, on the answers of the 20,510 published completions.

    ARM_TEST_DATA=path/to/data python benchmarks/grader.py

Each side starts cold. math-verify gets both sides boxed, which is its best use.
"""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import arm


def with_math_verify(prediction: str, gold: str, question: str) -> bool:
    from math_verify import parse, verify

    return verify(parse(rf"$\boxed{{{gold}}}$"), parse(rf"$\boxed{{{prediction}}}$"))


def with_arm(prediction: str, gold: str, question: str) -> bool:
    return arm.is_correct(prediction, gold, question=question)


def main() -> None:
    files = sorted(Path(os.environ["ARM_TEST_DATA"], "published_outputs").glob("*.jsonl"))
    rows = [json.loads(line) for path in files for line in path.read_bytes().splitlines()]
    cases = [
        (
            (arm.parse(output["response"]).answer or "", row["ground_truth"], row["question"]),
            output["is_correct"],
        )
        for row in rows
        for output in row.values()
        if isinstance(output, dict)
    ]

    def measure(name: str, grader: Callable[[str, str, str], bool]) -> float:
        started = time.perf_counter()
        agreed = sum(grader(*arguments) == label for arguments, label in cases)
        seconds = time.perf_counter() - started
        print(f"{name}: {seconds:.2f} s, agrees with {agreed} of {len(cases)} labels")
        return seconds

    ours, theirs = measure("ARM", with_arm), measure("math-verify", with_math_verify)
    print(json.dumps({"speedup": round(theirs / ours, 1)}))


if __name__ == "__main__":
    main()
