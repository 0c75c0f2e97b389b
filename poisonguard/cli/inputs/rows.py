"""Rows from a file, read as an audit's rows were, so that they can be compared with them."""

from typing import Any

import pandas as pd

from poisonguard.data.columns import column_kind
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.tables import Table, read_column


def read_rows(
    table: Table, like: Dataset | None, target: str | None, raw: bool = False
) -> tuple[pd.DataFrame, pd.Series]:
    """The features and answers. Without features to go by, or `raw`, every other column is one."""
    if like is None and target is None:
        raise InputError("No audit tells which column holds the answers. Pass --target COLUMN.")
    stored = None if like is None else like.targets.iloc[:, 0]
    name = table.find(target or str(getattr(stored, "name", "")))
    y = read_column(table, name) if stored is None else _like(table, name, stored)
    others = [each for each in table.names if each != name]
    if like is None or like.is_sparse or raw:
        return pd.DataFrame({each: read_column(table, each) for each in others}), y
    columns = list(like.features)
    is_unnamed = columns == ["text"] or columns == [f"x{j}" for j in range(len(columns))]
    names = others if is_unnamed and len(others) == len(columns) else map(table.find, columns)
    pairs = zip(names, columns, strict=True)
    return pd.DataFrame({own: _like(table, each, like.features[own]) for each, own in pairs}), y


def _like(table: Table, name: str, stored: pd.Series) -> Any:
    is_category = isinstance(stored.dtype, pd.CategoricalDtype)
    values = pd.Series(stored.cat.categories) if is_category else stored
    if values.dtype.kind == "M":
        dates = read_column(table, name, "date")
        return (
            dates
            if values.dt.tz is None
            else dates.dt.tz_localize("UTC").dt.tz_convert(values.dt.tz)
        )
    is_number = column_kind(values) in ("number", "boolean")
    column = read_column(table, name, "number" if is_number else "category")
    return column.astype("category") if is_category else column
