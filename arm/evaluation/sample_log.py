"""`samples.jsonl` as it grows: in the order of arrival, and known by each sample's key."""

from collections.abc import Iterable
from itertools import count, pairwise
from pathlib import Path
from typing import Self

from arm.store.files import append_row, open_to_append, read_log, replacing
from arm.store.rows import Sample

Key = tuple[str, str, str, int | None, int]  # task, id, mode, token budget, which of the k


class SampleLog:
    """Entering it opens the file for new samples."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offsets: dict[int, int] = {}  # by the hash of a key, to spare memory
        for offset, row in read_log(path, {"task", "id", "mode", "completion", "correct"}):
            # Release 1 did not number the samples of a question.
            numbers = [row["sample"]] if "sample" in row else count()
            keys = (_key(row, number) for number in numbers)
            if key := next((key for key in keys if key not in self), None):
                self._offsets[hash(key)] = offset

    def __contains__(self, key: Key) -> bool:
        return hash(key) in self._offsets

    def __enter__(self) -> Self:
        self._file = open_to_append(self.path)
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def add(self, sample: Sample) -> None:
        self._offsets[hash(_key(sample, sample["sample"]))] = self._file.tell()
        append_row(self._file, sample)

    def put_in_order(self, keys: Iterable[Key]) -> None:
        """The file then holds those of these samples that it has, each once."""
        offsets = [self._offsets[hash(key)] for key in keys if key in self]
        with self.path.open("rb") as old:
            if sum(1 for _ in old) == len(offsets) and all(a < b for a, b in pairwise(offsets)):
                return
            with replacing(self.path) as new:
                for offset in offsets:
                    old.seek(offset)
                    new.write(old.readline().decode())


def _key(row: Sample, number: int) -> Key:
    return row["task"], row["id"], row["mode"], row.get("token_budget"), number
