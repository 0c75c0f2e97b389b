"""A column's cells as the values that they stand for: numbers, dates or text."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import types

from poisonguard.errors import InputError
from poisonguard.tables.dates import parse_dates
from poisonguard.tables.numbers import MOSTLY, are_codes, parse_numbers, plain_numbers
from poisonguard.tables.table import TEXT_TYPES, Table, as_text, normalized

# What programs and people write for "no value". Among words, these are words like any other.
MISSING = r"na|n/a|nan|null|none|nat|\?|-+|\.|\\n|#n/a|#[a-z/0]+[!?]"
LARGEST = np.float64(1e150)  # Larger numbers are as good as infinite: their squares overflow.
FEWEST_NUMBERS = 10  # Fewer numbers beside a recurring word are categories: 2, 4, "more".


def read_column(
    table: Table, name: str, kind: str | None = None, forced: bool = False
) -> pd.Series:
    """The column as numbers, booleans, dates in UTC, or text without stray spaces.

    `kind` is "number", "date", "category" or "text"; by default the cells decide. A cell of
    another kind is an error, or a missing value if the kind is `forced`.
    """
    cells = table.column(name)
    if types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    values = _stored(cells) if kind in (None, "number", "date") else None
    if values is None or (kind is not None and kind != kind_of(values)):
        values = _spelled(_text(cells), table, name, kind, forced)
    if values.dtype.kind == "f" and (infinite := values.abs() > LARGEST).any():
        if not forced:
            raise _misfit(table, name, int(infinite.argmax()), "number")
        values = values.mask(infinite)
    return values.rename(name)


def kind_of(values: pd.Series) -> str:
    return {"M": "date", "O": "category"}.get(values.dtype.kind, "number")


def _stored(cells: pa.ChunkedArray) -> pd.Series | None:
    """The values, where the file itself holds them as numbers, booleans or dates."""
    stored = cells.type
    if types.is_timestamp(stored) or types.is_date(stored):
        return cells.cast(pa.timestamp("us"), safe=False).to_pandas()
    if (types.is_integer(stored) or types.is_boolean(stored)) and not cells.null_count:
        return cells.to_pandas()
    is_number = (types.is_integer, types.is_boolean, types.is_floating, types.is_decimal)
    if any(test(stored) for test in is_number):
        return cells.cast(pa.float64(), safe=False).to_pandas()
    return None


def _text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if cells.type in TEXT_TYPES:
        return cells
    return pa.chunked_array([list(map(as_text, cells.to_pylist()))], pa.string())


def _spelled(
    cells: pa.ChunkedArray, table: Table, name: str, kind: str | None, forced: bool
) -> pd.Series:
    if kind in (None, "number") and (numbers := plain_numbers(cells)) is not None:
        return _narrowed(numbers)
    codes, distinct = pd.Series(cells, dtype="str").fillna("").factorize()
    words = normalized(pd.Series(distinct), "NFC").str.replace("\xa0", " ").str.strip()
    filled = words[(words != "") & ~words.str.fullmatch(MISSING, case=False)]
    values = None if kind in ("category", "text") else _parsed(filled, table, name, kind)
    if values is not None:
        misfits = filled.index[values.isna()]
        if forced and len(misfits) == len(filled) > 0:
            raise InputError(f"No cell of {name!r} in {table.path.name} is a {kind}. Check --type.")
        if forced or not len(misfits):
            return _narrowed(values.reindex(words.index).take(codes).reset_index(drop=True))
        if kind is not None or _are_mistakes(values.isna(), np.bincount(codes)[filled.index]):
            raise _misfit(table, name, int(np.argmax(codes == misfits[0])), kind_of(values))
    return words.mask(words == "").take(codes).reset_index(drop=True)


def _are_mistakes(odd: pd.Series, counts: np.ndarray) -> bool:
    """Whether the distinct cells that are no numbers or dates are slips among those that are."""
    few = min(odd.mean(), np.average(odd, weights=counts)) <= 1 - MOSTLY
    return bool(few and ((~odd).sum() >= FEWEST_NUMBERS or counts[odd].sum() == 1))


def _parsed(text: pd.Series, table: Table, name: str, kind: str | None) -> pd.Series | None:
    """The distinct cells as what most of them spell, and missing where they do not."""
    if kind != "date" and len(text) and text.str.lower().isin(["true", "false"]).all():
        return text.str.lower() == "true"
    if kind is None and are_codes(text):
        return None
    if kind != "date":
        numbers = parse_numbers(text, table, name)
        if kind == "number" or 2 * numbers.count() >= len(text):
            return numbers
    return parse_dates(text, table.spelling.dates, name)


def _narrowed(values: pd.Series) -> pd.Series:
    """Whole numbers as integers and booleans as booleans, unless some are missing."""
    values = values.infer_objects()
    if values.dtype == object:
        return values.astype(float)
    if values.dtype.kind == "f" and (values.abs() < 2**53).all() and (values % 1 == 0).all():
        return values.astype(np.int64)
    return values


def _misfit(table: Table, name: str, position: int, kind: str) -> InputError:
    return InputError(
        f"Column {name!r} of {table.path.name} should hold {kind}s, but position {position} "
        f"has {table.column(name)[position].as_py()!r:.60}. Mend or delete that row, or pass "
        f"--type '{name}={kind}' to count such cells as missing, or --type '{name}=category'."
    )
