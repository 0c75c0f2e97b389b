"""Reading a table in any of the formats, chosen by the file's extension."""

import json
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, CellError

from poisonguard.errors import InputError, unknown
from poisonguard.tables.delimited import CODECS, decode, read_delimited
from poisonguard.tables.header import find_header
from poisonguard.tables.table import TOP_ROWS, Spelling, Table, as_array, is_blank

FEWEST_SHEET_ROWS = 10  # A shorter sheet is taken for notes, where a longer one is beside it.
EXACT_INTEGERS = 10**15  # A spreadsheet keeps 15 digits.
PACKED = (".zip", ".xz", ".7z", ".rar", ".tar", ".tgz")


def read_table(path: Path, spelling: Spelling | None = None) -> Table:
    """The data rows of the file at exactly this path. Nothing is expanded or fetched."""
    suffix = (path.with_suffix("") if path.suffix in CODECS else path).suffix.lower()
    try:
        if suffix in PACKED:
            raise InputError(
                f"It is a compressed {suffix} archive. Unpack it, or compress the table as .gz."
            )
        table = _READERS.get(suffix, read_delimited)(path, spelling or Spelling())
        if not len(table):
            raise InputError("It has no data rows.")
    except InputError as error:
        raise InputError(f"Cannot read {path}. {error}") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}. {error.strerror or error}.") from error
    return table


def _read_parquet(path: Path, spelling: Spelling) -> Table:
    from pyarrow import parquet

    with path.open("rb") as file:
        try:
            return Table(path, spelling, parquet.ParquetFile(file).read())
        except pa.ArrowInvalid as error:
            raise InputError(f"It is not a whole Parquet file: {error}") from error


def _read_json_lines(path: Path, spelling: Spelling) -> Table:
    lines = decode(path, spelling.encoding)[0].split("\n")
    cells = json_cells(lines, json.JSONDecoder().decode)
    return Table(path, spelling, cells, lines=[line for line in lines if line.strip()])


def json_cells(lines: list[str], parse: Callable[[str], Any]) -> pa.Table:
    """One column for each key that some line has."""
    records = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        try:
            records.append(parse(line))
            if not isinstance(records[-1], dict):
                raise ValueError(f"it is a {type(records[-1]).__name__}")
        except ValueError as error:
            raise InputError(
                f"Line {number:,} is not one JSON object ({getattr(error, 'msg', error)}). "
                "JSON Lines has one object on each line, and nothing between them."
            ) from error
    keys = dict.fromkeys(chain.from_iterable(records))
    return pa.table({key: as_array([record.get(key) for record in records]) for key in keys})


def _read_workbook(path: Path, spelling: Spelling) -> Table:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet = _sheet(workbook, spelling.sheet)
            grid = sheet.to_python(preserve_errors=True, empty_as_none=True)
    except CalamineError as error:
        raise InputError(f"It is not a workbook that can be opened: {error}.") from error
    top = [list(map(_value, row)) for row in grid[:TOP_ROWS]]
    start, names = find_header(top, spelling.header)
    rows = [list(map(_value, row)) for row in grid[start:] if not all(map(is_blank, row))]
    columns = [as_array([row[at] for row in rows], spelling.decimal) for at in range(len(names))]
    return Table(path, spelling, pa.table(columns, names=names), rows=rows)


def _sheet(workbook: CalamineWorkbook, name: str | None) -> Any:
    if name is not None and name not in workbook.sheet_names:
        raise unknown("sheet", name, workbook.sheet_names)
    names = workbook.sheet_names if name is None else [name]
    sheets = [workbook.get_sheet_by_name(each, load_merged_cells=False) for each in names]
    tables = [sheet for sheet in sheets if sheet.width > 1 and sheet.height >= FEWEST_SHEET_ROWS]
    if len(tables) > 1:
        choices = ", ".join(repr(sheet.name) for sheet in tables)
        raise InputError(f"Several sheets hold a table: {choices}. Choose one with --sheet.")
    return max(tables or sheets, key=lambda sheet: sheet.width * sheet.height)


def _value(cell: Any) -> Any:
    """A workbook holds every number as a float. An error is read as it is shown: #DIV/0!"""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < EXACT_INTEGERS:
        return int(cell)
    return cell.value if isinstance(cell, CellError) else cell


_READERS = {
    **dict.fromkeys([".parquet", ".pq"], _read_parquet),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], _read_json_lines),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], _read_workbook),
}
