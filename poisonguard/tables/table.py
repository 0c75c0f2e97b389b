"""A file's data rows, with every cell as it was saved."""

import datetime as dt
import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from poisonguard.data.containers import unique_names
from poisonguard.errors import InputError, unknown

TEXT_TYPES = (pa.string(), pa.large_string())
TOP_ROWS = 100  # The header is looked for among this many rows.


@dataclass(frozen=True)
class Spelling:
    """What the user says about a file, for the cases that the file itself leaves open."""

    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None  # "point" or "comma".
    dates: str | None = None  # "dmy", "mdy" or "ymd".
    delimiter: str | None = None  # "comma", "semicolon", "tab", "bar" or "space".
    header: bool | None = None  # Whether a row names the columns.


@dataclass(frozen=True)
class Dialect:
    """How a file of delimited text was saved."""

    delimiter: str = ","
    encoding: str = "utf-8"
    line_end: str = "\r\n"


@dataclass(frozen=True, eq=False)
class Table:
    """Titles above the header and empty rows are not data rows, and have no position."""

    path: Path
    spelling: Spelling
    cells: pa.Table  # Under the names in the header, which may be empty or repeat.
    dialect: Dialect | None = None
    lines: list[str] | None = None  # Of JSON Lines: each row's own text.
    rows: list[list[Any]] | None = None  # Of a workbook, where each cell has its own type.

    def __len__(self) -> int:
        return int(self.cells.num_rows)

    @cached_property
    def names(self) -> list[str]:
        """One distinct name per column, without stray spaces."""
        header = enumerate(self.cells.column_names)
        return unique_names(name.strip() or f"Unnamed: {place}" for place, name in header)

    def find(self, name: str) -> str:
        """The column that the user means, whatever the letter case and spacing."""
        matches = [each for each in self.names if _folded(each) == _folded(name)]
        if not matches:
            raise InputError(f"{self.path.name}: {unknown('column', name, self.names)}")
        found = name.strip() if name.strip() in matches else matches[0]
        twins = [each for each in self.cells.column_names if each.strip() == found]
        if len(twins) > 1 or (len(matches) > 1 and found != name.strip()):
            raise InputError(f"{self.path.name} has several columns named {name!r}. Rename one.")
        return found

    def column(self, name: str) -> pa.ChunkedArray:
        return self.cells.column(self.names.index(name))


def _folded(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", unicodedata.normalize("NFKC", name).casefold().strip()))


def normalized(text: pd.Series, form: Literal["NFC", "NFKC"]) -> pd.Series:
    """The text in a Unicode normal form. ASCII already is, and is the slow part to pass through."""
    other = text[text.str.contains(r"[^\x00-\x7f]")].str.normalize(form)
    return other.reindex(text.index).fillna(text) if len(other) else text


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def as_array(cells: Sequence[Any], decimal: str | None = None) -> pa.Array:
    """Python values as one column: of their own type where they share one, otherwise as text."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {dt.date, dt.datetime}:  # A workbook gives midnight as a bare date.
        return pa.array([cell and dt.datetime.fromisoformat(str(cell)) for cell in cells])
    if kinds <= {int, float} or (len(kinds) == 1 and not kinds & {list, dict}):
        # Integers can be too long for the column's type, and JSON can hold half a character.
        with suppress(OverflowError, pa.ArrowInvalid, UnicodeEncodeError):
            return pa.array(cells)
    return pa.array([as_text(cell, decimal) for cell in cells], pa.string())


def as_text(cell: Any, decimal: str | None = None) -> str | None:
    if isinstance(cell, list | dict):
        cell = json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, float) and decimal == "comma":
        return str(cell).replace(".", ",")
    return None if cell is None else str(cell).encode(errors="backslashreplace").decode()
