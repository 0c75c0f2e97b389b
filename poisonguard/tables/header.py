"""Where a table starts among a file's top rows, and whether its first row names the columns."""

import re
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from poisonguard.errors import InputError
from poisonguard.tables.columns import MISSING
from poisonguard.tables.table import is_blank

Rows = Sequence[Sequence[Any]]

_FIGURE = re.compile(r"[-+($€£]*\.?\d[-+\d.,:/ TZe]*[)%]?")  # A number, a date or a time.
FEWEST_COUNTED = 3  # Two numbers are always evenly spaced.


def find_header(rows: Rows, header: bool | None) -> tuple[int, list[str]]:
    """The position of the first row below the header, and the names of the columns.

    `header` is whether the file has one, if the user said so.

    >>> find_header([["Sales", "", ""], ["Saved", "today"], ["", "a", "b"], [0, 1, 2]], None)
    (3, ['', 'a', 'b'])
    >>> find_header([[5.1, "iris"], [4.9, "iris"]], header=False)
    (0, ['1', '2'])
    """
    start = _first_row(rows)
    first = rows[start]
    if header is False:
        return start, [str(place + 1) for place in range(len(first))]
    names = ["" if name is None else str(name) for name in first]
    if header is None and _is_data(first, rows[start + 1 :]):
        raise InputError(
            f"It seems to have no header: the row that starts {', '.join(names[:3])!r:.60} looks "
            "like data. Pass --no-header to call the columns 1, 2, 3 and so on, or --header if "
            "that row names them."
        )
    return start + 1, names


def _first_row(rows: Rows) -> int:
    """The first row that spans the table. A title fills few cells, or ends elsewhere."""
    filled = [[place for place, cell in enumerate(row) if not is_blank(cell)] for row in rows]
    if not any(filled):
        raise InputError("It is empty.")
    # Not the most: one row may spill into columns that the others leave empty.
    width = statistics.median_high([len(places) for places in filled if len(places) > 1] or [1])
    wide = [at for at, places in enumerate(filled) if 2 * len(places) > width]
    edge = statistics.median_high(filled[at][-1] for at in wide)
    length = statistics.median_low(len(rows[at]) for at in wide)
    first = next((at for at in wide if filled[at][-1] >= edge and len(rows[at]) == length), wide[0])
    # The row above data is a header that leaves a column unnamed.
    is_data = any(map(_is_figure, rows[first])) or _is_data(rows[first], rows[first + 1 :])
    above = first - 1
    names_rest = above >= 0 and len(filled[above]) == len(rows[above]) == length - 1
    return above if is_data and (above in wide or names_rest) else first


def _is_data(row: Sequence[Any], below: Rows) -> bool:
    """Whether the row is like those below it: figures above figures, or words that recur."""
    below = [other for other in below if len(other) == len(row) and other != row]
    figures, recurring = [], []
    for cell, column in zip(row, zip(*below, strict=True), strict=False):
        if _is_missing(cell):
            continue
        kinds = [_is_figure(other) for other in column if not _is_missing(other)]
        if 2 * sum(kinds) > len(kinds):
            if not _is_figure(cell):
                return False
            figures.append(str(cell))
        recurring.append(cell in column)
    if _are_counted(figures) and not all(recurring):
        return False
    return bool(figures) or any(recurring)


def _are_counted(figures: list[str]) -> bool:
    """Whether these are names such as 0, 1, 2 or 2019, 2020, 2021."""
    if len(figures) < FEWEST_COUNTED or not all(map(str.isdecimal, figures)):
        return False
    steps = np.diff(np.array(figures, dtype=float))
    return bool(steps[0] > 0 and np.ptp(steps) == 0)


def _is_figure(cell: Any) -> bool:
    return bool(_FIGURE.fullmatch(str(cell).strip()))


def _is_missing(cell: Any) -> bool:
    return is_blank(cell) or bool(re.fullmatch(MISSING, str(cell).strip(), re.IGNORECASE))
