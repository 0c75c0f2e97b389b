"""CSV, TSV and aligned text. CleverCSV names the delimiter, and Arrow reads every cell as text."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from poisonguard.errors import InputError
from poisonguard.tables.header import find_header
from poisonguard.tables.table import TOP_ROWS, Dialect, Spelling, Table

DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
SNIFF_CHARACTERS = 100_000  # CleverCSV takes no cell above 128 KB.
TOP_CHARACTERS = 2**21  # Enough for the top rows of a table of a thousand long cells a row.
BLOCK_BYTES = 2**24  # Arrow reads no row that is longer than a block.
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_SEPARATED = (
    "Mend or delete it: a cell that holds {delimiter!r} needs quotes, with no space before them, "
    "and a column of row names needs a heading."
)
_ALIGNED = (
    "Its columns were taken to be aligned with spaces, so a cell that is empty or holds a space "
    "needs quotes. If something else parts them, pass --delimiter."
)


def decode(path: Path, encoding: str | None) -> tuple[str, str]:
    """A text file's content and encoding: UTF-8, unless the user or a byte-order mark says not."""
    content = pa.input_stream(pa.py_buffer(path.read_bytes()), CODECS.get(path.suffix)).read()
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


@contextmanager
def _long_cells() -> Iterator[None]:
    """Raise the csv module's limit on a cell's length, which the whole process shares."""
    limit = csv.field_size_limit(BLOCK_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


@_long_cells()
def read_delimited(path: Path, spelling: Spelling) -> Table:
    text, encoding = decode(path, spelling.encoding)
    if "\0" in text.lstrip()[:2]:
        raise InputError(f"It is not {encoding} text. For UTF-16, pass --encoding utf-16-le.")
    delimiter = DELIMITERS.get(spelling.delimiter or "") or _sniff(text[:TOP_CHARACTERS])
    dialect = Dialect(delimiter, encoding, "\r\n" if "\r" in text else "\n")
    text = _single_spaced(text) if delimiter == " " else text
    # Arrow would let a stray quote swallow the rows below it. Plain TSV gives quotes no meaning.
    quoted = _quotes_pair_up(content := text.encode(), delimiter)
    if not quoted and _quotes_pair_up(doubled := content.replace(b'\\"', b'""'), delimiter):
        text, content, quoted = doubled.decode(), doubled, True  # R writes \" inside quotes.
    quoting = csv.QUOTE_NONE if delimiter == "\t" and not quoted else csv.QUOTE_MINIMAL
    style = {"delimiter": delimiter, "quoting": quoting}
    header, lines = _header(text[:TOP_CHARACTERS], style, spelling.header)
    if not quoted and quoting != csv.QUOTE_NONE:
        _refuse(text, style, len(header), lines)
    try:
        columns = _columns(content, delimiter, quoted, len(header), lines)
    except pa.ArrowInvalid:
        _refuse(text, style, len(header), lines)
    return Table(path, spelling, _without_empty_rows(pa.table(columns, names=header)), dialect)


def _sniff(top: str) -> str:
    """The delimiter that gives the most regular rows and cells (arXiv 1811.11242).

    Spaces count only where few lines have any other outside quotes.
    """
    sample = "\n".join(filter(str.strip, re.split("[\r\n]", top)[:TOP_ROWS]))[:SNIFF_CHARACTERS]
    sample = sample.replace("\0", "")  # CleverCSV refuses NUL, which fixed-width exports leave.
    lines = re.sub(_QUOTED, "", sample).split("\n")
    marks = [each for each in DELIMITERS.values() if each != " " and each in sample]
    marked = sum(any(mark in line for mark in marks) for line in lines)
    if 2 * marked < sum(" " in line for line in lines):
        return " "
    if len(marks) < 2:
        return marks[0] if marks else ","

    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    dialects = [SimpleDialect(each, '"', "") for each in marks]
    scores = ConsistencyDetector().compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda each: scores[each].Q or 0).delimiter)


def _single_spaced(text: str) -> str:
    """Aligned columns with one space between cells, and none at a line's ends."""
    spaced = pa.scalar(text, pa.large_string())
    for blanks in (r"(?m)^[ \t]+|[ \t]+(\r?)$", r"[ \t]*( )[ \t]*"):
        spaced = pc.replace_substring_regex(spaced, f"({_QUOTED})|{blanks}", r"\1\2")
    return str(spaced.as_py())


def _quotes_pair_up(content: bytes, delimiter: str) -> bool:
    """Whether each cell that opens with a quote also ends with one, as RFC 4180 asks."""
    cell = f'(?:"(?:[^"]|"")*" *|[^"{delimiter}\r\n][^{delimiter}\r\n]*|)'
    pattern = f"^{cell}(?:[{delimiter}\r\n]{cell})*$"
    return b'"' not in content or bool(
        pc.match_substring_regex(pa.scalar(content, pa.large_binary()), pattern).as_py()
    )


def _header(top: str, style: dict[str, Any], header: bool | None) -> tuple[list[str], int]:
    """The column names, and the number of lines above the first row of data."""
    reader = csv.reader(io.StringIO(top, newline=""), **style)
    rows, ends = [], [0]
    for row in islice(reader, TOP_ROWS):
        rows.append(row)
        ends.append(reader.line_num)
    start, names = find_header(rows, header)
    below = [row for row in rows[start:-1] if any(row)]  # The last may have been cut short.
    if below and all(len(row) == len(names) + 1 for row in below):
        # R gives its row names no heading. Between commas, an extra cell may be half a number.
        like_r = style["delimiter"] != "," or top.startswith('"')
        if not any(row[-1].strip() for row in below):
            names = [*names, ""]
        elif like_r and len({row[0] for row in below}) == len(below):
            names = ["", *names]
    return names, ends[start]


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
                above = f"the header on line {header_line}" if header_line else "the first"
                raise InputError(
                    f"Line {line:,} has {len(row)} cells, but {above} has {width}. "
                    + (_ALIGNED if style["delimiter"] == " " else _SEPARATED).format(**style)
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
