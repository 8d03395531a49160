"""Our stored files: written whole or a line at a time, with a schema version."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from arm.errors import UserError

SCHEMA_VERSION = 1


def write_text(path: Path, text: str) -> None:
    """Replace a file in one step, so that a kill leaves the old one or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"schema_version": SCHEMA_VERSION, **content}, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from error
    if content.pop("schema_version", SCHEMA_VERSION) > SCHEMA_VERSION:
        raise UserError(f"{path} was written by a newer version of ARM. Upgrade to read it.")
    return content


def append_row(file: TextIO, row: Mapping[str, Any]) -> None:
    print(json.dumps(row), file=file, flush=True)


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(row, default=str) + "\n" for row in rows)


def read_jsonl(path: Path) -> Iterator[Any]:
    """The rows of a file that we wrote, if it exists, without a last line that a kill tore."""
    if path.exists():
        with path.open("rb") as file:
            yield from (json.loads(line) for line in file if line.endswith(b"\n"))


def open_to_append(path: Path) -> TextIO:
    """Reopen a JSONL file after its last whole line."""
    with path.open("a+b") as file:
        file.seek(0)
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
    return path.open("a")


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[
        :16
    ]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def changed_keys(old: Any, new: Any, prefix: str = "") -> list[str]:
    """The dotted keys at which stored settings differ from current ones.

    A key that `old` lacks and `new` leaves unset is no change, so later versions can add keys.
    """
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [prefix.rstrip(".")]
    keys = sorted(old.keys() | new.keys())
    return [
        at for key in keys for at in changed_keys(old.get(key), new.get(key), f"{prefix}{key}.")
    ]
