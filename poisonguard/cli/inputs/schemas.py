"""A pandera schema file, fitted to a table that was read from a file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import yaml
from pandera.errors import SchemaDefinitionError, SchemaInitError
from pandera.pandas import DataFrameSchema

from poisonguard.cli.inputs.task import Task
from poisonguard.errors import InputError
from poisonguard.tables import Table, read_column

# What pandera raises for text that is no schema.
_MALFORMED = (SchemaDefinitionError, SchemaInitError, yaml.YAMLError)
_MISSHAPEN = (AttributeError, KeyError, TypeError, ValueError)


def read_schema(path: Path) -> DataFrameSchema:
    path.open("rb").close()  # Given a missing file, pandera would parse its name as the schema.
    is_json = path.suffix.lower() == ".json"
    advice = "Write it with pandera's to_yaml or to_json."
    try:
        schema = DataFrameSchema.from_json(path) if is_json else DataFrameSchema.from_yaml(path)
    except (*_MALFORMED, *_MISSHAPEN) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is not a pandera schema ({cause}). {advice}") from error
    if not schema.columns and not schema.checks:
        raise InputError(f"{path} names no column and no check. {advice}")
    return schema


def under_schema(problem: Task, table: Table, schema: Any) -> tuple[Task, Any]:
    """X with the left-out columns that the schema checks, and a schema that allows for files.

    A file does not say whether 3 is an integer or a float, so columns are coerced for the checks.
    """
    checked = [name for name in problem.left_out if name in schema.columns]
    X = problem.X.assign(**{name: read_column(table, name).array for name in checked})
    values = dict(X.items()) | {problem.y.name: problem.y}
    coerced = {
        name: {"coerce": not _would_round(values[name], column.dtype)}
        for name, column in schema.columns.items()
        if name in values and column.dtype is not None
    }
    return replace(problem, X=X), schema.update_columns(coerced)


def _would_round(values: pd.Series, dtype: Any) -> bool:
    return "int" in str(dtype).lower() and values.dtype.kind == "f" and bool((values % 1).any())
