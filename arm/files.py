"""Our own files: the YAML and prompts that ship with ARM, and what a run stores."""

import hashlib
import json
import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

import yaml

from arm.errors import UserError

SCHEMA_VERSION = 1

_PACKAGE = Path(__file__).parent
# A wheel holds copies of recipes/, eval/ and data_prep/. A checkout has the folders themselves.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


class _Loader(yaml.SafeLoader):
    """Reads `1e-6` as a number, and refuses a key that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)


def parse_yaml(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{origin}, line {line}: {error.problem}") from error
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not YAML in UTF-8.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"There is no file '{path}'.")
    content = parse_yaml(path.read_bytes(), path)
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` lines.")
    return content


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


def append_row(file: TextIO, row: dict[str, Any]) -> None:
    print(json.dumps(row), file=file, flush=True)


def write_jsonl(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(row, default=str) + "\n" for row in rows)


def read_jsonl(path: Path) -> Iterator[dict[str, Any]]:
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
