"""CSV and TSV. CleverCSV names the delimiter, and Arrow reads every cell as text."""

import codecs
import csv
import io
import re
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from poisonguard.errors import InputError
from poisonguard.tables.table import TOP_ROWS, Dialect, Spelling, Table, header_position

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|"}
SNIFF_CHARACTERS = 100_000  # CleverCSV takes no cell above 128 KB.
TOP_CHARACTERS = 2**21  # Enough for the top rows of a table of a thousand long cells a row.
BLOCK_BYTES = 2**24  # Arrow reads no row that is longer than a block.

csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))


def decode(path: Path, encoding: str | None) -> tuple[str, str]:
    """A text file's content and encoding: UTF-8, unless the user or a byte-order mark says not."""
    content = path.read_bytes()
    marks = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_LE: "utf-16", codecs.BOM_BE: "utf-16"}
    encoding = marks.get(content[:3]) or marks.get(content[:2]) or encoding or "utf-8"
    try:
        return content.decode(encoding), encoding
    except LookupError as error:
        raise InputError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"Line {line:,} is not {encoding} text. Save the file as UTF-8, or name its encoding, "
            "such as --encoding cp1252 for Excel on Windows."
        ) from error


def read_delimited(path: Path, spelling: Spelling) -> Table:
    text, encoding = decode(path, spelling.encoding)
    top = text[:TOP_CHARACTERS]
    delimiter = DELIMITERS[spelling.delimiter] if spelling.delimiter else _sniff(top)
    dialect = Dialect(delimiter, encoding, "\r\n" if "\r" in text else "\n")
    content = text.encode()
    # Arrow would let a stray quote swallow the rows below it. Plain TSV gives quotes no meaning.
    quoted = _quotes_pair_up(content, delimiter)
    quoting = csv.QUOTE_NONE if delimiter == "\t" and not quoted else csv.QUOTE_MINIMAL
    style = {"delimiter": delimiter, "quoting": quoting}
    header, lines = _header(top, style)
    if "\0" in "".join(header):
        raise InputError(f"It is not {encoding} text. For UTF-16, pass --encoding utf-16-le.")
    if not quoted and quoting != csv.QUOTE_NONE:
        _refuse(text, style, len(header), lines)
    try:
        columns = _columns(content, delimiter, quoted, len(header), lines)
    except pa.ArrowInvalid:
        _refuse(text, style, len(header), lines)
    return Table(path, spelling, _without_empty_rows(pa.table(columns, names=header)), dialect)


def _sniff(top: str) -> str:
    """The delimiter that gives the most regular rows and cells (arXiv 1811.11242)."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    sample = "\n".join(filter(str.strip, re.split("[\r\n]", top)[:TOP_ROWS]))[:SNIFF_CHARACTERS]
    sample = sample.replace("\0", "")  # CleverCSV refuses NUL, which fixed-width exports leave.
    dialects = [SimpleDialect(each, '"', "") for each in DELIMITERS.values() if each in sample]
    scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda each: scores[each].Q or 0).delimiter) if dialects else ","


def _quotes_pair_up(content: bytes, delimiter: str) -> bool:
    """Whether each cell that opens with a quote also ends with one, as RFC 4180 asks."""
    cell = f'(?:"(?:[^"]|"")*" *|[^"{delimiter}\r\n][^{delimiter}\r\n]*|)'
    pattern = f"^{cell}(?:[{delimiter}\r\n]{cell})*$"
    return b'"' not in content or bool(
        pc.match_substring_regex(pa.scalar(content, pa.large_binary()), pattern).as_py()
    )


def _header(top: str, style: dict[str, Any]) -> tuple[list[str], int]:
    """The column names, and the number of the line on which they end."""
    reader = csv.reader(io.StringIO(top, newline=""), **style)
    rows = [(row, reader.line_num) for row in islice(reader, TOP_ROWS)]
    return rows[header_position([row for row, _ in rows])]


def _columns(content: bytes, delimiter: str, quoted: bool, width: int, skip: int) -> list[Any]:
    names = [str(place) for place in range(width)]
    return list(
        arrow_csv.read_csv(
            pa.BufferReader(content + b"\n"),
            arrow_csv.ReadOptions(column_names=names, skip_rows=skip, block_size=BLOCK_BYTES),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=True,
                invalid_row_handler=lambda r: (
                    "error" if r.text.strip(f"{delimiter} \t") else "skip"
                ),
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ).columns
    )


def _refuse(text: str, style: dict[str, Any], width: int, header_line: int) -> NoReturn:
    """Name the first line that is not a row of the table."""
    reader = csv.reader(io.StringIO(text, newline=""), strict=True, **style)
    line = 1
    try:
        for row in reader:
            if line > header_line and len(row) != width and "".join(row).strip():
                raise InputError(
                    f"Line {line:,} has {len(row)} cells, but the header on line {header_line} "
                    f"has {width}. Mend or delete it: a cell that holds "
                    f"{style['delimiter']!r} needs quotes, with no space before them."
                )
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'A quoted cell on line {line:,} does not end as it should ({error}). Write "" for '
            "a quote inside quotes."
        ) from error
    raise InputError(f"A row is longer than the limit of {BLOCK_BYTES // 2**20} MB.")


def _without_empty_rows(cells: pa.Table) -> pa.Table:
    empty = np.arange(len(cells))
    for column in cells.columns:
        suspects = column if len(empty) == len(cells) else column.take(empty)
        empty = empty[pc.equal(pc.utf8_trim_whitespace(suspects), "").to_numpy()]
        if not len(empty):
            return cells
    return cells.take(np.delete(np.arange(len(cells)), empty))
