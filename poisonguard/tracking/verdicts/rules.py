"""Rows picked by their ids or their provenance. A rule is plain data, and is never run as code."""

import ast
import operator
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from poisonguard.data.columns import column_kind
from poisonguard.data.containers import as_text
from poisonguard.data.dataset import Dataset
from poisonguard.data.periods import as_dates
from poisonguard.errors import InputError, unknown

Rule = list[list]  # Conditions that must all hold: a column, a comparison and values, as text.

IDS = None  # In place of a column's name.
ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
CONDITION = re.compile(
    rf"\s*({QUOTED}|[^<>=!]+?)\s*(==?|!=|<=?|>=?|\sin\b)\s*"
    rf"({QUOTED}|[\[(](?:{QUOTED}|[^\])])*[\])]|(?:(?!\sor\s)[^'\"<>=!&|])+?)"
    r"\s*(?:$|(?:\sand\s|&)(?=\s*\S))"
)
DAY = re.compile(r"\d{4}-\d\d-\d\d")


def parse_rule(where: str | Mapping[str, Any]) -> Rule:
    """The conditions in a text, or in a mapping of columns to values, lists or slices.

    >>> parse_rule("supplier == 'a and b' and day >= 2024-03-01")
    [['supplier', '==', ['a and b']], ['day', '>=', ['2024-03-01']]]
    >>> parse_rule({"supplier": ["a", "b"], "week": slice(9, None)})
    [['supplier', '==', ['a', 'b']], ['week', '>=', ['9']]]
    """
    if isinstance(where, Mapping) and where:
        rule = [each for name, given in where.items() for each in _conditions(str(name), given)]
        if rule:
            return rule
    rule, rest = [], where if isinstance(where, str) else ""
    while match := CONDITION.match(rest):
        comparison = {"=": "==", "in": "=="}.get(match[2].strip(), match[2])
        rule.append([_unquoted(match[1]), comparison, _values(match[3], match[2].strip() == "in")])
        rest = rest[match.end() :]
    if rest or not rule:
        raise InputError(
            f"{where!r} is not a condition. Write one such as \"supplier == 'acme' and "
            "day >= '2024-03-01'\", with ==, !=, <, <=, >, >= or in [...], joined by 'and'."
        )
    return rule


def id_rule(ids: Any) -> Rule:
    return [[IDS, "==", [str(id) for id in np.atleast_1d(ids)]]]


def in_words(rule: Rule) -> str:
    """
    >>> in_words(parse_rule({"supplier": ["a", "b"], "week": slice(9, None)}) + id_rule(7))
    'supplier == a or b and week >= 9 and id == 7'
    """
    return " and ".join(
        f"{name or 'id'} {sign} {' or '.join(values)}" for name, sign, values in rule
    )


def meeting(data: Dataset, rule: Rule) -> np.ndarray:
    """The positions of the rows that meet the rule. Raises InputError if the data cannot tell."""
    met = [_meets(_column(data, name), comparison, values) for name, comparison, values in rule]
    return np.flatnonzero(np.all(met, axis=0))


def ids_of(data: Dataset) -> pd.Series | None:
    """The `row_ids`, or else a named index. An unnamed one only counts the rows of one table."""
    index = data.index
    if index is None or (data.row_ids is None and index.name is None):
        return None
    return index.to_series(name=str(index.name or "row_id")).reset_index(drop=True)


def _conditions(name: str, given: Any) -> Rule:
    if isinstance(given, slice):
        bounds = ((">=", given.start), ("<=", given.stop))
        return [[name, sign, [str(bound)]] for sign, bound in bounds if bound is not None]
    return [[name, "==", list(map(str, given if pd.api.types.is_list_like(given) else [given]))]]


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(QUOTED, text) else text


def _values(text: str, several: bool) -> list[str]:
    if not several:
        return [_unquoted(text)]
    try:
        return [str(value) for value in ast.literal_eval(f"[{text[1:-1]}]")]
    except (ValueError, SyntaxError) as error:
        raise InputError(f"{text} is not a list, such as ['acme', 'bolt'] or [3, 4].") from error


def _column(data: Dataset, name: str | None) -> pd.Series:
    ids = ids_of(data)
    if name is IDS:
        if ids is None:
            raise InputError("The rows have no ids. Pass row_ids to fit, or name X's index.")
        return ids
    parts = (data.provenance, None if data.is_sparse else data.features, data.targets, ids)
    frames = [pd.DataFrame(part) for part in parts if part is not None]
    for frame in frames:
        if name in frame:
            return frame[name]
    raise unknown("column", name, [each for frame in frames for each in frame])


def _meets(column: pd.Series, comparison: str, values: list[str]) -> np.ndarray:
    try:
        cells, given = _comparable(column, values, ordered=comparison in ORDERINGS)
    except ValueError as error:
        raise InputError(
            f"The column {column.name!r} cannot be compared with {values[0]!r} by {comparison}."
        ) from error
    if comparison in ORDERINGS:
        return ORDERINGS[comparison](cells, given.iloc[0]).to_numpy(bool, na_value=False)
    return cells.isin(given).to_numpy(bool) == (comparison == "==")


def _comparable(column: pd.Series, values: list[str], ordered: bool) -> tuple[pd.Series, pd.Series]:
    """The cells and the values as one type. A day stands for all its hours."""
    column = column.astype(object).infer_objects() if column.dtype == "category" else column
    kind, given = column_kind(column), pd.Series(values, dtype=object)
    if kind == "number":
        cells = pd.to_numeric(column)
        given = pd.to_numeric(given)
        return cells, given.astype(cells.dtype) if cells.dtype.kind == "f" else given
    if kind == "date" and (dates := as_dates(column)) is not None:
        times = pd.to_datetime(given, format="ISO8601", utc=True).dt.tz_localize(None)
        return dates.dt.normalize() if all(map(DAY.fullmatch, values)) else dates, times
    if ordered and not re.match(r"\d{4}[-Q]", values[0]):  # Of texts, only periods sort in order.
        raise ValueError(values[0])
    return pd.Series(as_text(column), dtype="string[python]"), given
