"""Turns the ARM authors' published outputs into rows that `arm score` and `arm prepare` read.

    python data_prep/convert_published_outputs.py 7b_csqa.jsonl 7b_SVAMP.jsonl > rows.jsonl

The outputs are on the authors' project page, under CC BY-SA 4.0. They answer test questions, so a
model that is trained on them must be evaluated on another benchmark.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MODES = {
    "inst_direct": "direct",
    "inst_cot": "short_cot",
    "inst_code": "code",
    "inst_long_cot": "long_cot",
    "adaptive": "adaptive",
}


def converted(path: Path) -> Iterator[dict[str, Any]]:
    with path.open(encoding="utf-8") as file:
        for number, row in enumerate(map(json.loads, file)):
            for column, mode in MODES.items():
                yield {
                    "id": number,
                    "task": path.stem,
                    "mode": mode,
                    "question": row["question"],
                    "answer": row["ground_truth"],
                    "completion": row[column]["response"],
                    "tokens": row[column]["token_count"],
                    "authors_verdict": row[column]["is_correct"],
                }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path)
    for path in parser.parse_args().files:
        for row in converted(path):
            print(json.dumps(row))
