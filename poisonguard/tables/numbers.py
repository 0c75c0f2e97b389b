"""Numbers as people write them: 1,234.5 or 1.234,5 or (12) or 40 kg."""

from functools import lru_cache

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from poisonguard.errors import InputError
from poisonguard.tables.table import TEXT_TYPES, Table, normalized

MOSTLY = 0.9  # From this share of a column's cells on, the others are mistakes.
SHORTEST_CODE = 4  # As short as postcodes get. Shorter padded numbers are hours, days or ages.
SAMPLE_ROWS = 1_000  # The other columns' first cells show which decimal mark the file uses.

# The decimal mark, and the marks that may then stand between thousands.
_MARKS = {"point": (r"\.", "[, '’]"), "comma": (",", "[. '’]")}
_UNIT = r"^(?P<sign>[-+]?)(?P<currency>[$€£¥₹] ?)|(?P<digit>\d) ?(?P<unit>[^\W\d_]+|[%$€£¥₹]|°.?)$"
_CODE = r"^(0\d+|\d{16,})$"  # A leading zero, or more digits than a float holds.


def plain_numbers(cells: pa.ChunkedArray) -> pd.Series | None:
    """The quick way for cells that a program wrote. None where they need a closer look."""
    top = cells[:SAMPLE_ROWS]
    may_be_thousands = pc.match_substring_regex(top, r"^-?(\d*|[1-9]\d{0,2}\.\d{3})$")
    if pc.all(may_be_thousands).as_py() and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    try:
        for part in (top, cells):  # Failing is slow, so a column of words fails on its top.
            numbers = pc.cast(pc.if_else(pc.equal(part, ""), None, part), pa.float64())
    except pa.ArrowInvalid:
        return None
    whole = cells.filter(pc.equal(pc.floor(numbers), numbers))
    if pc.any(pc.match_substring_regex(whole, _CODE)).as_py():
        return None
    return pd.Series(numbers.to_numpy())


def are_codes(text: pd.Series) -> bool:
    """Whether these are digits that name something, such as postcodes and account numbers.

    One odd cell among ordinary numbers does not make them so.
    """
    coded = text.str.fullmatch(_CODE)
    if not coded.any() or text.str.contains("[.,]").any():
        return False
    width = len(text[coded].iloc[0])
    padded = width >= SHORTEST_CODE and (text.str.len() == width).mean() >= MOSTLY
    return bool(padded or coded.mean() >= 0.5)


def parse_numbers(text: pd.Series, table: Table, name: str) -> pd.Series:
    """The numbers that the text spells, and NaN where it spells none."""
    numerals = _numerals(text)
    point, comma = _read(numerals, "point"), _read(numerals, "comma")
    needs_point, needs_comma = point.notna() & comma.isna(), comma.notna() & point.isna()
    if needs_point.any() != needs_comma.any():
        return point if needs_point.any() else comma
    mostly_words = (point.notna() | comma.notna()).mean() < 0.5
    if table.spelling.decimal or mostly_words or point.equals(comma):
        return comma if table.spelling.decimal == "comma" else point
    if needs_point.any():
        raise InputError(
            f"Column {name!r} mixes decimal marks: {text[needs_point].iloc[0]!r} and "
            f"{text[needs_comma].iloc[0]!r}. Spell its numbers one way, or pass "
            f"--type '{name}=category'."
        )
    differ = point.notna() & (point != comma)
    mark = _mark_of_file(table, commas=bool(numerals[differ].str.contains(",").any()))
    if mark is None:
        raise InputError(
            f"In column {name!r}, {text[differ].iloc[0]!r} could be {point[differ].iloc[0]:g} or "
            f"{comma[differ].iloc[0]:g}. Name the decimal mark: --decimal point or --decimal comma."
        )
    return comma if mark == "comma" else point


def _numerals(text: pd.Series) -> pd.Series:
    """The text with a plain minus in front, and without the unit if all cells have the same."""
    text = normalized(text, "NFKC").str.replace("−", "-")
    text = text.str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    text = text.str.replace(r"^(.*\d)-$", r"-\1", regex=True)
    with_unit = text[text.str.contains(r"^[-+]?[$€£¥₹]|^[-+]?\d[\d., ]*[^\d., ]+$")]
    found = with_unit.str.extract(_UNIT)
    some_bare = text.drop(with_unit.index).str.contains("[1-9]").any()  # 5k beside 500 is not 5.
    if found["currency"].fillna(found["unit"]).str.strip().nunique() == 1 and not some_bare:
        bare = with_unit.str.replace(_UNIT, r"\g<sign>\g<digit>", regex=True)
        return bare.reindex(text.index).fillna(text)
    return text


def _read(numerals: pd.Series, mark: str) -> pd.Series:
    decimal, group = _MARKS[mark]
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{2,3}})*{group}[0-9]{{3}})"
    number = rf"(?:{whole}(?:{decimal}[0-9]*)?|{decimal}[0-9]+)(?:e[-+]?[0-9]+)?"
    valid = numerals.where(numerals.str.fullmatch(rf"[-+]?(?:{number}|inf|infinity)", case=False))
    return valid.str.replace(group, "", regex=True).str.replace(",", ".").astype(float)


@lru_cache(maxsize=2)  # Asked once for each column that leaves its mark open.
def _mark_of_file(table: Table, commas: bool) -> str | None:
    """The mark that settles 1,234 (`commas`) or 1.234, if the rest of the file shows it."""
    shown = set()
    for cells in table.cells.slice(0, SAMPLE_ROWS).columns:
        if cells.type in TEXT_TYPES:
            numerals = _numerals(pd.Series(cells, dtype="str").str.strip())
            point, comma = _read(numerals, "point").notna(), _read(numerals, "comma").notna()
            if (point | comma).mean() >= 0.5 and point.sum() != comma.sum():
                shown.add("point" if point.sum() > comma.sum() else "comma")
    # Where the decimal mark is a comma, programs put semicolons or tabs between cells.
    delimiter = table.dialect.delimiter if table.dialect else ","
    if not commas and delimiter == ",":
        return None if "comma" in shown else "point"
    if not commas and not shown and delimiter != ";":
        return "point"
    return shown.pop() if len(shown) == 1 else None
