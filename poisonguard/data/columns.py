"""The one rule for what a column holds."""

from typing import Literal

import pandas as pd
from pandas.api.types import infer_dtype

from poisonguard.data.periods import as_dates

Kind = Literal["number", "boolean", "date", "category", "text"]

MOST_CATEGORIES = 20  # A column with no more values than this is never free text.
FEWEST_WORDS = 3  # Category names rarely average this many words.
SAMPLE_ROWS, LETTERS = 1_000, 1_000  # Enough rows, and enough of each, to count words on.
WORD_BREAK = r"[぀-ヿ一-鿿]|\s+"  # Japanese and Chinese have no spaces, so each character counts.
NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")


def column_kind(values: pd.Series) -> Kind:
    """What the cells are, whichever type holds them. Missing ones do not count.

    >>> columns = [[1.5, None], [True, False], ["2024-05-01"], ["red", "green"]]
    >>> [column_kind(pd.Series(cells, dtype=object)) for cells in columns]
    ['number', 'boolean', 'date', 'category']
    """
    content = infer_dtype(values, skipna=True)
    if content in NUMBERS:
        return "number"
    if content == "boolean":
        return "boolean"
    sample = values.dropna()
    sample = sample.iloc[:: 1 + len(sample) // SAMPLE_ROWS]
    if as_dates(sample) is not None and as_dates(values) is not None:
        return "date"
    if content != "string" or sample.nunique() <= MOST_CATEGORIES:
        return "category"
    breaks = sample.str[:LETTERS].str.count(WORD_BREAK)
    return "text" if breaks.mean() + 1 >= FEWEST_WORDS else "category"
