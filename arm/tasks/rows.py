"""Rows from a user's file, a URL or the Hub, each with the place that an error should name.

Numbers in text files stay text, so `007` and `1.10` reach the grader as they were typed.
"""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import urlparse

from arm.errors import Unreachable, UserError, first_line

MAX_LINE_CHARACTERS = 16_000_000
MAX_JSON_BYTES = 2**30  # a JSON array is read whole; every other type is streamed
_TITLE_ROWS = 20
_SEPARATORS = ",;\t|"

Row = dict[str, Any]
Located = tuple[str, Row]
IsHeader = Callable[[set[str]], bool]


class Numeral(str):
    """A number of a JSON file, as it was typed."""


_decode_json = json.JSONDecoder(parse_int=Numeral, parse_float=Numeral).decode


def column_key(name: str) -> str:
    """Letter case and surrounding spaces make no difference to a column's name."""
    return name.strip().casefold()


def cell_text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        raise UserError(f"expected text, but found {str(cell)[:80]}")
    return "" if cell is None or cell != cell else str(cell).replace("\r\n", "\n").strip()


def json_text(cell: Any) -> str:
    """A structured cell as JSON again, with its numbers as they were."""
    if isinstance(cell, dict):
        pairs = (f"{json_text(key)}: {json_text(value)}" for key, value in cell.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(cell, list):
        return f"[{', '.join(map(json_text, cell))}]"
    return cell if isinstance(cell, Numeral) else json.dumps(cell, ensure_ascii=False, default=str)


def is_data_file(path: str) -> bool:
    return _suffix(path) in _READERS


def read_file(path: str, is_header: IsHeader, header: Sequence[str] = ()) -> Iterator[Located]:
    """`is_header` recognises a table's header by its names. `header` is for a table with none."""
    local = _downloaded(path) if "://" in path else Path(path).expanduser()
    if not local.is_file():
        raise UserError(f"There is no file '{path}'.")
    if not is_data_file(path):
        raise UserError(f"Cannot read '{path}'. Save it as one of: {', '.join(_READERS)}.")
    reader, found = _READERS[_suffix(path)], False
    if header and reader is not _read_table:
        raise UserError(f"`header` is for CSV and TSV files, and {path} is neither.")
    try:
        for place, row in (
            _read_table(local, is_header, header) if header else reader(local, is_header)
        ):
            found = True
            yield _located(f"{path}, {place}", row)
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel, CSV UTF-8)."
        ) from error
    if not found:
        raise UserError(f"{path} has no rows.")


def read_hub(name: str, config: str | None, split: str) -> Iterator[Located]:
    from datasets import load_dataset

    try:
        dataset = load_dataset(name, config, split=split)
    except ValueError as error:  # no such config or split; the message lists those that exist
        raise UserError(f"{name}: {error}") from error
    except Exception as error:  # `datasets` passes on whatever its HTTP client raises
        problem = f"'{name}' is no file, and the Hub did not give it: {first_line(error)}"
        raise Unreachable(problem) from error
    for number, row in enumerate(dataset, 1):
        yield _located(f"{name} ({config or 'default'}, {split}), row {number}", row)


def _suffix(path: str) -> str:
    return Path(urlparse(path).path if "://" in path else path).suffix.lower()


def _located(place: str, row: Any) -> Located:
    if not isinstance(row, dict):
        raise UserError(f"{place}: expected an object with named fields.")
    keyed = {column_key(name): value for name, value in row.items()}
    if len(keyed) < len(row):
        raise UserError(f"{place}: two columns have the same name, apart from letter case.")
    return place, keyed


def _downloaded(url: str) -> Path:
    from datasets import DownloadManager

    try:
        return Path(DownloadManager().download(url))
    except Exception as error:  # as in `read_hub`
        raise Unreachable(f"Cannot download {url}: {first_line(error)}") from error


def _lines(file: TextIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE_CHARACTERS + 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise UserError(f"{file.name} has a line of over {MAX_LINE_CHARACTERS:,} characters.")
        yield line


def _parse_json(text: str, path: Path, first_line_number: int) -> Any:
    try:
        return _decode_json(text)
    except json.JSONDecodeError as error:
        line = first_line_number + error.lineno - 1
        raise UserError(f"{path}, line {line}: not valid JSON ({error.msg}).") from error
    except RecursionError as error:
        raise UserError(f"{path}, line {first_line_number}: nested too deeply.") from error


def _read_jsonl(path: Path, _: IsHeader) -> Iterator[tuple[str, Any]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(_lines(file), 1):
            if line.strip() in ("[", "{") and number == 1:
                raise UserError(
                    f"{path} is indented JSON. Put each row on a line, or name it .json."
                )
            if line.strip():
                yield f"line {number}", _parse_json(line.strip(), path, number)


def _read_questions(path: Path, _: IsHeader) -> Iterator[tuple[str, Any]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(_lines(file), 1):
            if line.strip():
                yield f"line {number}", {"question": line}


def _read_json(path: Path, is_header: IsHeader) -> Iterator[tuple[str, Any]]:
    if path.stat().st_size > MAX_JSON_BYTES:
        raise UserError(f"{path} is over {MAX_JSON_BYTES:,} bytes. Save it as JSONL or Parquet.")
    text = path.read_text(encoding="utf-8-sig")
    if text.lstrip().startswith("["):
        for number, row in enumerate(_parse_json(text, path, 1), 1):
            yield f"item {number}", row
    elif text.lstrip().partition("\n")[0].rstrip().endswith("}"):  # as `datasets` writes .json
        yield from _read_jsonl(path, is_header)
    elif text.strip():
        raise UserError(f"{path} must hold a list of objects, or one object on each line.")


def _read_parquet(path: Path, _: IsHeader) -> Iterator[tuple[str, Any]]:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(batch_size=1024)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield f"row {number}", row
    except pyarrow.ArrowException as error:
        raise UserError(f"{path} is not a Parquet file: {first_line(error)}") from error


def _read_table(
    path: Path, is_header: IsHeader, given: Sequence[str] = ()
) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    with path.open(encoding="utf-8-sig", newline="") as file:
        start = list(islice(_lines(file), _TITLE_ROWS))
        skipped, separator, header = (
            _fit_header(path, start, given) if given else _find_header(path, start, is_header)
        )
        file.seek(0)
        lines = islice(_lines(file), skipped, None)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        line = skipped + 1
        try:
            for cells in reader:
                named = dict(zip(header, cells, strict=False))
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise UserError(
                        f"{path}, line {line}: {len(cells)} cells under {len(header)} column "
                        f"names. Put quotes around text that holds {separator!r}."
                    )
                # Blank rows and a repeated header, as in files that were joined, hold no data.
                if any(map(str.strip, cells)) and list(map(column_key, cells)) != header:
                    yield f"line {line}", dict.fromkeys(header, "") | named
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{path}, line {line}: a quote is misplaced or never closed ({error})."
            ) from error


def _fit_header(path: Path, lines: list[str], given: Sequence[str]) -> tuple[int, str, list[str]]:
    """The separator is the one under which the first row has a cell for each name."""
    for separator in _SEPARATORS:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        if len(next((row for row in rows if any(map(str.strip, row))), ())) == len(given):
            return 0, separator, list(map(column_key, given))
    raise UserError(
        f"{path}: the first row does not have the {len(given)} cells that `header` names."
    )


def _find_header(path: Path, lines: list[str], is_header: IsHeader) -> tuple[int, str, list[str]]:
    """The separator is the one under which a line holds the columns that we need."""
    for number, line in enumerate(lines, 1):
        splits = [
            (s, next(csv.reader([line], delimiter=s, skipinitialspace=True))) for s in _SEPARATORS
        ]
        for separator, cells in sorted(splits, key=lambda split: -len(split[1])):
            header = list(map(column_key, cells))
            if is_header(set(header)):
                if twice := [name for name in header if name and header.count(name) > 1]:
                    raise UserError(f"{path}, line {number}: two columns are named '{twice[0]}'.")
                return number, separator, header
    start = next((line.strip()[:200] for line in lines if line.strip()), "")
    raise UserError(
        f"{path}: no header with the needed columns in the first {_TITLE_ROWS} lines; it starts "
        f"with {start!r}. Name the columns `question` and `answer`, or map yours under `columns`. "
        "If it has no header, list its columns under `header`."
    )


_READERS: dict[str, Callable[..., Iterator[tuple[str, Any]]]] = {
    ".jsonl": _read_jsonl,
    ".ndjson": _read_jsonl,
    ".json": _read_json,
    ".csv": _read_table,
    ".tsv": _read_table,
    ".parquet": _read_parquet,
    ".txt": _read_questions,
}
