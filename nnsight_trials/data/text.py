"""Reading a researcher's file, within stated limits."""

import csv
import io
import json
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..errors import TrialsError, brief
from ..spans import MARKS

MAX_BYTES = 10_000_000
SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TrialsError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB for a text file.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TrialsError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise TrialsError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    if any(character in text for character in MARKS + "\0"):
        raise TrialsError(f"{path} holds characters that are not text. Save it again as UTF-8.")
    return text


def tidy(text: str) -> str:
    """Runs of white space of any kind become one space, and none stays at the ends."""
    return " ".join(text.split())


def read_lines(path: Path) -> list[str]:
    """The lines that are neither empty nor `#` comments."""
    lines = map(tidy, read_text(path).split("\n"))
    return [line for line in lines if line and line.split()[0] != "#"]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise TrialsError(f"{path} is not valid TOML: {brief(error)}.") from None


def read_json(path: Path) -> Any:
    """Numbers stay as they were typed, because `1984` can be a concept."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise TrialsError(f"{path} repeats a key, so one of its values would be lost. Merge them.")
        return dict(pairs)

    try:
        return json.loads(read_text(path), parse_int=str, parse_float=str, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise TrialsError(f"{path} is not valid JSON: {brief(error)}.") from None


def column_name(cell: str) -> str:
    """`Concepts`, ` concept ` and `CONCEPT` name one column."""
    name = tidy(cell).casefold()
    return name[:-3] + "y" if name.endswith("ies") else name.removesuffix("s")


def read_table(path: Path, required: Sequence[str]) -> list[dict[str, str]] | None:
    """The rows under the header that names the `required` columns, or None if there is no such header."""
    text = read_text(path)
    found = []
    for separator in SEPARATORS:
        try:
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = [[tidy(cell) for cell in row] for row in reader]
        except csv.Error as error:
            raise TrialsError(f"{path} is not a valid table: {brief(error)}.") from None
        for number, row in enumerate(rows[:HEADER_SEARCH_ROWS]):
            if set(required) <= set(map(column_name, row)):
                found.append((len(row), number, rows))
                break
    if not found:
        return None
    _, number, rows = max(found, key=lambda candidate: candidate[0])
    return _named_rows(path, rows, number, required)


def _named_rows(path: Path, rows: list[list[str]], top: int, required: Sequence[str]) -> list[dict[str, str]]:
    header = [column_name(cell) for cell in rows[top]]
    if any(header.count(name) > 1 for name in required):
        raise TrialsError(f"{path} has two columns with one name. Keep one of each: {', '.join(required)}.")
    table = []
    for number, row in enumerate(rows[top + 1 :], top + 2):
        if not any(row) or row == rows[top] or row[0].startswith("# "):
            continue
        if any(row[len(header) :]):
            raise TrialsError(f"{path}, row {number}: more cells than columns. Quote text with separators.")
        named = dict(zip(header, row + [""] * len(header), strict=False))
        if missing := [name for name in required if not named[name]]:
            raise TrialsError(f"{path}, row {number}: the {missing[0]} is empty.")
        table.append(named)
    return table
