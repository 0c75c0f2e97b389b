"""Letting a schema's own functions see the user's index, while pandera reports positions.

pandera names a failing row by its label, which may repeat. So it validates a table whose index is
`marks`, one for each row, and the user's labels are put back around each check and parser.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from poisonguard.errors import InputError

FIRST_MARK = 2**40  # Far from the numbers that a parser gives rows when it resets their index.
LOST = (
    "A parser or check in the schema reorders the rows and loses track of which is which. "
    "Let it keep the index, and give the rows labels that do not repeat."
)


def marks(rows: int) -> pd.Index:
    return pd.RangeIndex(FIRST_MARK, FIRST_MARK + rows)


def positions(marked: Any) -> np.ndarray:
    rows = np.asarray(marked, dtype=np.int64) - FIRST_MARK
    if (rows < 0).any():
        raise InputError(LOST)
    return rows


@dataclass(frozen=True)
class Labels:
    """The user's index, by position."""

    index: pd.Index

    def show_to(self, part: Any) -> None:
        """Wrap the checks and parsers of a schema or column. pandera has no public way to."""
        for check in part.checks:
            if not check.element_wise and not check.is_builtin_check(check.name):
                check._check_fn = self._for_check(check._check_fn)
        for parser in getattr(part, "parsers", None) or ():
            if not parser.element_wise:
                parser._parser_fn = self._for_parser(parser._parser_fn)

    def _for_check(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def check(given: Any, **options: Any) -> Any:
            if isinstance(given, dict):  # The groups of a check with `groupby`.
                return function({name: self._on(each) for name, each in given.items()}, **options)
            return self._off(function(self._on(given), **options), given)

        return check

    def _for_parser(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def parse(given: Any, **options: Any) -> Any:
            parsed = function(self._on(given.copy()), **options)
            try:  # Where it takes the marks shows where it took rows whose labels repeat.
                traced = function(given, **options)
            except (AttributeError, LookupError, TypeError, ValueError):  # It reads the labels.
                return self._off(parsed, given)
            if not _is_table(parsed) or not self._on(traced).index.equals(parsed.index):
                return self._off(parsed, given)
            return parsed.set_axis(traced.index)

        return parse

    def _on(self, table: Any) -> Any:
        is_marked = table.index.dtype.kind == "i" and (table.index >= FIRST_MARK).all()
        return table.set_axis(self.index[positions(table.index)]) if is_marked else table

    def _off(self, result: Any, given: Any) -> Any:
        if not _is_table(result):
            return result
        labels = self._on(given).index
        if result.index.equals(labels):
            return result.set_axis(given.index)
        if not labels.is_unique or (rows := labels.get_indexer(result.index)).min(initial=0) < 0:
            raise InputError(LOST)
        return result.set_axis(given.index[rows])


def _is_table(value: Any) -> bool:
    return isinstance(value, pd.Series | pd.DataFrame)
