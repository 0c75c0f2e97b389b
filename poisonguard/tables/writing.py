"""Some of a table's rows in any of the formats, with every cell as it was read."""

import csv
import datetime as dt
import io
import json
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from poisonguard.errors import InputError
from poisonguard.tables.reading import EXACT_INTEGERS, json_cells
from poisonguard.tables.saving import replacing
from poisonguard.tables.table import TEXT_TYPES, TOP_ROWS, Dialect, Table, as_text

BATCH_ROWS = 10_000
SHEET_ROWS, SHEET_COLUMNS = 2**20 - 1, 2**14  # Excel's limits, less one row for the header.
_FORMULA = r"^\s*(=|[-+@].*[(|!])"
_TIME_FORMATS = {
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.date: "yyyy-mm-dd",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


def check_format(table: Table, path: Path) -> None:
    """Refuse a format that is unknown, or too small for the table."""
    if path.suffix.lower() not in _WRITERS:
        raise InputError(f"Cannot write {path}: its name must end in {', '.join(_WRITERS)}.")
    too_large = len(table) > SHEET_ROWS or len(table.names) > SHEET_COLUMNS
    if path.suffix.lower() == ".xlsx" and too_large:
        raise InputError(
            f"Cannot write {path}: a sheet holds {SHEET_ROWS:,} rows of {SHEET_COLUMNS:,} columns. "
            "Choose .csv or .parquet."
        )


def write_table(table: Table, keep: np.ndarray, path: Path) -> None:
    """Write the rows under the mask `keep`, in the format that the path's extension names."""
    check_format(table, path)
    kept = replace(
        table,
        path=path,
        cells=table.cells.filter(keep),
        lines=None if table.lines is None else list(compress(table.lines, keep)),
        rows=None if table.rows is None else list(compress(table.rows, keep)),
    )
    with replacing(path) as file:
        _WRITERS[path.suffix.lower()](kept, file)


def _write_delimited(table: Table, file: BinaryIO) -> None:
    dialect = table.dialect or Dialect()
    tabs = table.path.suffix.lower() == ".tsv"
    delimiter = "\t" if tabs else dialect.delimiter.strip() or ","
    cells = table.cells
    if table.lines:
        cells = json_cells(table.lines, json.JSONDecoder(parse_float=str, parse_int=str).decode)
    rows: Iterable[Iterable[Any]] = table.rows or _rows(cells)
    if table.dialect is None:
        rows = (map(as_text, row) for row in rows)
    with io.TextIOWrapper(file, dialect.encoding, newline="") as text:
        writer = csv.writer(text, delimiter=delimiter, lineterminator=dialect.line_end)
        writer.writerows(chain(_header(table), rows))
    texts = (column for column in cells.columns if column.type in TEXT_TYPES)
    if any(pc.any(pc.match_substring_regex(column, _FORMULA)).as_py() for column in texts):
        warnings.warn(
            f"A spreadsheet would run some cells of {table.path} as formulas. They are kept "
            "exactly, for programs to read; for a spreadsheet, write .xlsx, where they stay text.",
            stacklevel=3,
        )


def _header(table: Table) -> list[list[str]]:
    """The row of names, unless the file that was read had none."""
    return [] if table.spelling.header is False else [table.cells.column_names]


def _write_parquet(table: Table, file: BinaryIO) -> None:
    from pyarrow import parquet

    cells = _typed(table)
    repeats = len(set(cells.column_names)) < cells.num_columns
    parquet.write_table(cells.rename_columns(table.names) if repeats else cells, file)


def _write_json_lines(table: Table, file: BinaryIO) -> None:
    def line(row: Sequence[Any]) -> str:
        cells = (str(cell) if _is_not_finite(cell) else cell for cell in row)
        record = dict(zip(table.names, cells, strict=True))
        return json.dumps(record, ensure_ascii=False, default=str)

    lines = table.lines or map(line, table.rows or _rows(_typed(table)))
    file.writelines(f"{each}\n".encode() for each in lines)


def _write_workbook(table: Table, file: BinaryIO) -> None:
    import xlsxwriter

    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"constant_memory": True, "use_zip64": True}) as workbook:
        sheet = workbook.add_worksheet()
        formats = {k: workbook.add_format({"num_format": v}) for k, v in _TIME_FORMATS.items()}
        rows = table.rows or _rows(_typed(table))
        for row, cells in enumerate(chain(_header(table), rows)):
            for column, cell in enumerate(cells):
                if cell not in (None, "") and _write_cell(sheet, (row, column), cell, formats):
                    raise InputError(
                        f"Cannot write {table.path}: a cell of {table.names[column]!r} has more "
                        "text than a sheet's cell holds. Choose .csv or .parquet."
                    )
    file.write(content.getbuffer())


def _write_cell(sheet: Any, place: tuple[int, int], cell: Any, formats: dict[type, Any]) -> int:
    """Whatever a sheet would round is written as text, and text is never a formula or a link."""
    if isinstance(cell, bool):
        return int(sheet.write_boolean(*place, cell))
    if isinstance(cell, float) and math.isfinite(cell):
        return int(sheet.write_number(*place, _AllDigits(cell)))
    if isinstance(cell, int) and abs(cell) < EXACT_INTEGERS:
        return int(sheet.write_number(*place, cell))
    style = next((style for kind, style in formats.items() if isinstance(cell, kind)), None)
    if style and _fits_a_sheet(cell):
        return int(sheet.write_datetime(*place, cell, style))
    return int(sheet.write_string(*place, as_text(cell)))


def _fits_a_sheet(time: Any) -> bool:
    """A sheet has no time zones, nothing below a millisecond, and a sound calendar from 1901."""
    finer = re.search(r"\.\d{3}0{0,5}[1-9]", str(time))
    return not (finer or getattr(time, "tzinfo", None) or getattr(time, "year", 1901) < 1901)


class _AllDigits(float):
    """XlsxWriter formats a number to 16 digits, and some floats need 17."""

    def __format__(self, spec: str) -> str:
        return repr(self)


def _is_not_finite(cell: Any) -> bool:
    return isinstance(cell, float) and not math.isfinite(cell)


def _rows(cells: pa.Table) -> Iterator[Sequence[Any]]:
    for batch in cells.to_batches(BATCH_ROWS):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _typed(table: Table) -> pa.Table:
    """A CSV's column becomes numbers only where each of them prints as the cell was spelled."""
    if table.dialect is None:
        return table.cells
    points = table.dialect.delimiter == "," and table.spelling.decimal != "comma"
    kinds = [pa.int64(), pa.float64()] if points else [pa.int64()]
    columns = [_respelled(column, kinds) for column in table.cells.columns]
    return pa.table(columns, names=table.cells.column_names)


def _respelled(cells: pa.ChunkedArray, kinds: list[pa.DataType]) -> pa.ChunkedArray:
    text = pc.if_else(pc.equal(cells, ""), None, cells)
    for kind in kinds:
        # A cast is slow to fail, so most columns are ruled out on their top.
        if _prints_the_same(text[:TOP_ROWS], kind) and _prints_the_same(text, kind):
            return text.cast(kind)
    return cells


def _prints_the_same(text: pa.ChunkedArray, kind: pa.DataType) -> bool:
    distinct = text.unique().drop_null()
    try:
        return list(map(str, distinct.cast(kind).to_pylist())) == distinct.to_pylist()
    except pa.ArrowInvalid:
        return False


_WRITERS: dict[str, Callable[[Table, BinaryIO], None]] = {
    ".csv": _write_delimited,
    ".tsv": _write_delimited,
    ".parquet": _write_parquet,
    ".jsonl": _write_json_lines,
    ".xlsx": _write_workbook,
}
