"""Rows that fail a pandera schema, as findings that name the check."""

import copy
import warnings
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from poisonguard.data.containers import is_frame, take, to_pandas
from poisonguard.data.dataset import Dataset
from poisonguard.data.labels import Labels, marks, positions
from poisonguard.errors import InputError
from poisonguard.findings import Finding, count_rows

TYPE_CHECKS = ("dtype(", "coerce_dtype(")


def rejected_rows(schema: Any, data: Dataset) -> list[Finding]:
    """One finding for each check that some rows fail. A whole column's failure is an error."""
    if data.is_sparse:
        raise InputError("schema= needs a frame or a dense array, but X is sparse.")
    schema = copy.deepcopy(schema.to_schema() if hasattr(schema, "to_schema") else schema)
    if not hasattr(schema, "columns") or not hasattr(schema, "validate"):
        raise InputError("schema must be a pandera DataFrameSchema or DataFrameModel.")
    index = data.X.index if isinstance(data.X, pd.DataFrame) else pd.RangeIndex(len(data))
    parts = [(schema, _table(schema, data)), *_failing_index(schema, index)]
    findings, failed = [], np.zeros(len(data), dtype=bool)
    for each, table in parts:
        names = _prepare(each, index if isinstance(table, pd.DataFrame) else None)
        cases = _failures(each, table)
        for (column, check), found in cases.groupby(["own", "check"], dropna=False)["index"]:
            if len(rows := np.setdiff1d(found.to_numpy(int), np.flatnonzero(failed))):
                failed[rows] = True
                findings.append(_finding(column, check, names, rows))
    if failed.all():
        raise InputError(f"Every row fails the schema. {findings[0]} Fix the data or schema.")
    return findings


def _finding(column: Any, check: str, names: dict[str, str], rows: np.ndarray) -> Finding:
    """A check's text may hold values of cells, so the reason has only its name."""
    name = names.get(check, check).partition("(")[0]
    columns = () if pd.isna(column) else (str(column),)
    what = "a custom schema check" if name in ("", "<lambda>") else f"the schema check {name}"
    place = "".join(f" on column {each!r}" for each in columns)
    reason = f"{count_rows(len(rows))} failed {what}{place}."
    where = "" if check == name or check.startswith("<Check") else f"fails {check}"
    return Finding(rows, "schema", "flagged", reason, columns=columns, where=where)


def _prepare(schema: Any, index: pd.Index | None) -> dict[str, str]:
    """Make the schema report every failing row and drop none. Gives each check's name by text."""
    names = {}
    for part in (schema, *schema.columns.values()):
        part.drop_invalid_rows = False
        # One check may serve several columns, and must be wrapped only once.
        part.checks = list(map(copy.copy, part.checks))
        part.parsers = list(map(copy.copy, getattr(part, "parsers", None) or ()))
        for check in part.checks:
            check.n_failure_cases = None
            names[check.error] = check.name or ""
        if index is not None:
            Labels(index).show_to(part)
    return names


def _failing_index(schema: Any, index: pd.Index) -> list[tuple[Any, pd.DataFrame]]:
    """Take the index's rules out of the schema. If they fail, restate them for its levels."""
    import pandera.pandas as pa

    rules, schema.index = getattr(schema, "index", None), None
    if rules is None:
        return []
    for level in (levels := getattr(rules, "indexes", [rules])):
        level.drop_invalid_rows = False
    alone = pa.DataFrameSchema(index=rules, coerce=schema.coerce)
    if (cases := _validated(alone, pd.DataFrame(index=index))) is None:
        return []
    by_name = not getattr(rules, "ordered", True)
    places = [each.name if by_name else place for place, each in enumerate(levels)]
    if not by_name and len(levels) != index.nlevels:
        raise InputError(f"The schema has {len(levels)} index levels but X has {index.nlevels}.")
    named = [
        (level.name, index.names if by_name else [index.names[at]])
        for at, level in enumerate(levels)
    ]
    if any(name is not None and name not in among for name, among in named):
        raise _as_a_whole(cases)
    columns, table = {}, pd.DataFrame(index=marks(len(index)))
    for place, level in zip(places, levels, strict=True):
        name = f"index {level.name or place}"
        table[name] = index.get_level_values(place)
        options = ("nullable", "unique", "report_duplicates", "coerce", "parsers")
        settings = {key: getattr(level, key) for key in options}
        columns[name] = pa.Column(level.dtype, level.checks, **settings)
    together = getattr(rules, "unique", None) if hasattr(rules, "indexes") else None
    together = [together] if isinstance(together, str) else together
    restated = pa.DataFrameSchema(
        columns,
        coerce=schema.coerce or rules.coerce,
        unique=together and [f"index {name}" for name in together],
    )
    if _validated(restated, table) is None:
        raise _as_a_whole(cases)
    return [(restated, table)]


def _table(schema: Any, data: Dataset) -> Any:
    """X in the schema's kind of frame, with the target beside it if the schema names that too."""
    table = data.X.reset_index(drop=True) if isinstance(data.X, pd.DataFrame) else to_pandas(data.X)
    if not is_frame(data.X) and len(schema.columns) == table.shape[1]:
        table = table.set_axis(list(schema.columns), axis=1)
    named = [name for name in data.target_names if name in schema.columns and name not in table]
    table = table.assign(**{name: data.targets[name] for name in named})
    if "polars" not in type(schema).__module__:
        return table.set_axis(marks(len(table)))
    if nw.dependencies.is_polars_dataframe(data.X):
        return data.X.with_columns(**{name: table[name].to_numpy() for name in named})
    return nw.from_native(table).to_polars()


def _failures(schema: Any, table: Any) -> pd.DataFrame:
    """Each failure's `own` column, check and position, as one validation of all the rows has it.

    A cell of the wrong type crashes its column's other checks. Only those run again, without it.
    """
    found, rows, pending = [], np.arange(len(table)), None
    while (cases := _validated(schema, take(table, rows))) is not None:
        if cases.empty:
            raise _as_a_whole(cases)
        # A check across columns is listed once for each of them.
        cases = cases.assign(own=cases["column"].where(cases["schema_context"] == "Column"))
        keys = cases["own"].astype(str).fillna("") + cases["check"]
        cases = cases if pending is None else cases[keys.isin(pending)]
        by_row, whole = cases[cases["index"].notna()], cases[cases["index"].isna()]
        at = by_row["index"].to_numpy(np.int64)
        at = positions(at) if isinstance(table, pd.DataFrame) else rows[at]
        found.append(by_row[["own", "check"]].assign(index=at))
        if whole.empty:
            break
        if by_row.empty:
            raise _as_a_whole(whole)
        mistyped = at[by_row["check"].str.startswith(TYPE_CHECKS).to_numpy()]
        rows, pending = np.setdiff1d(rows, mistyped if len(mistyped) else at), keys[whole.index]
    return pd.concat(found) if found else pd.DataFrame(columns=["own", "check", "index"])


def _validated(schema: Any, table: Any) -> pd.DataFrame | None:
    """pandera's failure cases, whatever the environment has switched off. None if it passes."""
    from pandera.config import ValidationDepth, config_context
    from pandera.errors import SchemaErrors

    depth = ValidationDepth.SCHEMA_AND_DATA
    try:
        with config_context(True, depth), warnings.catch_warnings():
            warnings.filterwarnings("ignore", category=FutureWarning, module="pandera")
            schema.validate(table, lazy=True)
    except SchemaErrors as error:
        return to_pandas(error.failure_cases)
    return None


def _as_a_whole(cases: pd.DataFrame) -> InputError:
    first = cases.iloc[cases["index"].isna().argmax()] if len(cases) else None
    cause = "a check" if first is None else f"the check {first['check']}"
    place = "" if first is None else f" (column {first['column']}: {first['failure_case']})"
    return InputError(
        f"The data as a whole fails {cause}{place}. Dropping rows cannot mend that: "
        "fix the column or the schema."
    )
