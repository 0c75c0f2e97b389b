"""Rows that fail a pandera schema, as findings that name the check."""

import copy
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from poisonguard.data.containers import is_frame, take, to_pandas
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.findings import Finding, count_rows


def rejected_rows(schema: Any, data: Dataset) -> list[Finding]:
    """One finding for each check that some rows fail. A whole column's failure is an error."""
    if data.is_sparse:
        raise InputError("schema= needs a frame or a dense array, but X is sparse.")
    schema = _reporting_copy(schema)
    table = _table(schema, data)
    if getattr(schema, "index", None) is not None:
        schema, table = _index_as_columns(schema, table, data)
    remaining = np.arange(len(data))
    findings: list[Finding] = []
    # A cell of the wrong type crashes its column's other checks, so go on until nothing fails.
    while failures := _failures(schema, take(table, remaining)):
        failed = np.zeros(len(remaining), dtype=bool)
        for column, check, rows in failures:
            rows = rows[~failed[rows]]
            failed[rows] = True
            if len(rows):
                findings.append(_finding(column, check, remaining[rows]))
        remaining = remaining[~failed]
        if not len(remaining):
            raise InputError(f"Every row fails the schema. {findings[0]} Fix the data or schema.")
    return findings


def _finding(column: str | None, check: str, rows: np.ndarray) -> Finding:
    place = "" if column is None else f" on column {column!r}"
    reason = f"{count_rows(len(rows))} failed the schema check {check}{place}."
    return Finding(rows, "schema", "flagged", reason, columns=() if column is None else (column,))


def _reporting_copy(schema: Any) -> Any:
    """A copy that reports every failing row and drops none itself."""
    schema = copy.deepcopy(schema.to_schema() if hasattr(schema, "to_schema") else schema)
    if not hasattr(schema, "columns") or not hasattr(schema, "validate"):
        raise InputError("schema must be a pandera DataFrameSchema or DataFrameModel.")
    for part in (schema, *schema.columns.values()):
        part.drop_invalid_rows = False
        for check in part.checks:
            check.n_failure_cases = None
    return schema


def _index_as_columns(schema: Any, table: pd.DataFrame, data: Dataset) -> tuple[Any, pd.DataFrame]:
    """Index checks report labels, which may repeat. As columns they report positions."""
    import pandera.pandas as pa

    levels = getattr(schema.index, "indexes", [schema.index])
    index = data.X.index if isinstance(data.X, pd.DataFrame) else table.index
    if len(levels) != index.nlevels:
        raise InputError(f"The schema has {len(levels)} index levels but X has {index.nlevels}.")
    schema.index = None
    for place, level in enumerate(levels):
        name = f"index {level.name or place}"
        table = table.assign(**{name: index.get_level_values(place)})
        options = {key: getattr(level, key) for key in ("nullable", "unique", "coerce")}
        schema = schema.add_columns({name: pa.Column(level.dtype, level.checks, **options)})
    return schema, table


def _table(schema: Any, data: Dataset) -> Any:
    """X in the schema's kind of frame, with the target beside it if the schema names that too."""
    table = data.X.reset_index(drop=True) if isinstance(data.X, pd.DataFrame) else to_pandas(data.X)
    if not is_frame(data.X) and len(schema.columns) == table.shape[1]:
        table = table.set_axis(list(schema.columns), axis=1)
    named = [name for name in data.target_names if name in schema.columns and name not in table]
    table = table.assign(**{name: data.targets[name] for name in named})
    if "polars" not in type(schema).__module__:
        return table
    if nw.dependencies.is_polars_dataframe(data.X):
        return data.X.with_columns(**{name: table[name].to_numpy() for name in named})
    return nw.from_native(table).to_polars()


def _failures(schema: Any, table: Any) -> list[tuple[str | None, str, np.ndarray]]:
    """The column, name and row positions of each failed check."""
    from pandera.config import config_context
    from pandera.errors import SchemaErrors

    table = table.reset_index(drop=True) if isinstance(table, pd.DataFrame) else table
    try:
        with config_context(validation_enabled=True):
            schema.validate(table, lazy=True)
    except SchemaErrors as error:
        cases = to_pandas(error.failure_cases)
    else:
        return []
    by_row = cases[cases["index"].notna()]
    if by_row.empty:
        first = cases.iloc[0] if len(cases) else None
        cause = "a check" if first is None else f"the check {first['check']}"
        place = "" if first is None else f" (column {first['column']}: {first['failure_case']})"
        raise InputError(
            f"The data as a whole fails {cause}{place}. Dropping rows cannot mend that: "
            "fix the column or the schema."
        )
    # A check across columns is listed once for each of them.
    column = by_row["column"].where(by_row["schema_context"] == "Column")
    groups = by_row["index"].astype(int).groupby([column, by_row["check"]], dropna=False)
    return [
        (None if pd.isna(name) else str(name), str(check), np.unique(rows))
        for (name, check), rows in groups
    ]
