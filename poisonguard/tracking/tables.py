"""The tables that an audit writes, and their pandera schemas."""

from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pa
import pyarrow
from scipy import sparse

from poisonguard.data.containers import as_text, unique_names
from poisonguard.data.dataset import Dataset
from poisonguard.data.hashing import HASH_BYTES
from poisonguard.report import Report
from poisonguard.report.policy import in_model
from poisonguard.tracking.store.keys import Layout, keys_of
from poisonguard.tracking.verdicts.rules import ids_of

SHOWN_FINDINGS = 1000  # In the table that the UI shows; findings.parquet has them all.
SHOWN_POSITIONS = 10
UNSTORABLE = (pyarrow.ArrowException, ValueError, TypeError, OverflowError)

_COUNT = pa.Column("int64", pa.Check.ge(0))
_NUMBER = pa.Column("int64", pa.Check.ge(1))
_OUTCOME = pa.Column("str", pa.Check.isin(["flagged", "held"]))
_TEXT = pa.Column("str")
_KEY = {
    "hash": pa.Column("str", pa.Check.str_length(2 * HASH_BYTES, 2 * HASH_BYTES)),
    "copy": _COUNT,
    "doublings": _COUNT,
}

ROWS = pa.DataFrameSchema(
    {"row": _COUNT, **_KEY, "influence": pa.Column("float64", pa.Check.ge(0), nullable=True)},
    strict=True,
    name="rows.parquet",
)
FINDINGS = pa.DataFrameSchema(
    {
        "row": pa.Column("int64", pa.Check.ge(0), unique=True),
        **_KEY,
        "finding": _NUMBER,
        "kind": _TEXT,
        "outcome": _OUTCOME,
        "in_model": pa.Column("bool"),
        "shift": pa.Column("float64", pa.Check.ge(0), nullable=True),
        "reason": _TEXT,
        "where": _TEXT,
    },
    strict=True,
    name="findings.parquet",
)
SHOWN = pa.DataFrameSchema(
    {
        "finding": _NUMBER,
        "outcome": _OUTCOME,
        "rows": _NUMBER,
        "shift": _TEXT,
        "reason": _TEXT,
        "positions": _TEXT,
    },
    strict=True,
    name="findings.json",
)
# The user's own columns, which no schema of ours can know, indexed by position.
DATASET = pa.DataFrameSchema(
    index=pa.Index("int64", pa.Check.ge(0), unique=True),
    unique_column_names=True,
    name="cleaned.parquet and flagged.parquet",
)


def rows_table(report: Report, data: Dataset) -> pd.DataFrame:
    keys = pd.DataFrame(keys_of(data, Layout.of(data)))
    return ROWS.validate(keys.assign(influence=report.influence.astype(float)))


def findings_table(report: Report, rows: pd.DataFrame, values: bool) -> pd.DataFrame:
    """One line for each row of each finding. Findings are numbered from 1, worst first."""
    found = report.findings
    findings = pd.DataFrame(
        {
            "finding": np.arange(1, len(found) + 1),
            "kind": _text([finding.kind for finding in found]),
            "outcome": _text([finding.outcome for finding in found]),
            "in_model": np.array([in_model(finding, report) for finding in found], dtype=bool),
            "shift": np.array([finding.shift for finding in found], dtype=float),
            "reason": _text([finding.reason for finding in found]),
            "where": _text([finding.where if values else "" for finding in found]),
        }
    )
    positions = np.concatenate([np.zeros(0, int), *(finding.rows for finding in found)])
    owners = findings.index.repeat([len(finding.rows) for finding in found])
    parts = (rows.take(positions).drop(columns="influence"), findings.take(owners))
    return FINDINGS.validate(pd.concat([part.reset_index(drop=True) for part in parts], axis=1))


def shown_table(report: Report, values: bool) -> pd.DataFrame:
    """The worst findings for the UI, whose grid sorts only fixed-width numbers properly."""
    found = report.findings[:SHOWN_FINDINGS]
    shown = {
        "finding": np.arange(1, len(found) + 1),
        "outcome": _text(finding.outcome for finding in found),
        "rows": np.array([len(finding.rows) for finding in found], dtype=int),
        "shift": _text("" if f.shift is None else f"{f.shift:.8f}" for f in found),
        "reason": _text(str(finding) if values else finding.reason for finding in found),
        "positions": _text(_positions(finding.rows) for finding in found),
    }
    return SHOWN.validate(pd.DataFrame(shown))


def write_datasets(folder: Path, data: Dataset, flagged: np.ndarray) -> dict[str, Any]:
    """Write the cleaned and the flagged rows, and return which of their columns is what."""
    ids = ids_of(data)
    parts = {
        "features": None if data.is_sparse else data.features,
        "targets": data.targets,
        "weights": _column("sample_weight", data.sample_weight),
        "provenance": data.provenance,
        "row_ids": _column("row_id", None if data.row_ids is None else np.asarray(data.index)),
        "index": ids.to_frame() if ids is not None and data.row_ids is None else None,
    }
    frames = {role: frame for role, frame in parts.items() if frame is not None}
    table = pd.concat(frames.values(), axis=1)
    *names, position = unique_names([*_text(table.columns), "row"])
    table = table.set_axis(names, axis=1).rename_axis(position)
    table.attrs = {}  # The user's own notes on the frame, which need not be storable.

    ends = np.cumsum([frame.shape[1] for frame in frames.values()])
    roles = np.split(np.array(names, dtype=object), ends[:-1])
    columns = {role: part.tolist() for role, part in zip(frames, roles, strict=True)}
    columns["as_text"] = [name for name, column in table.items() if not _storable(column)]
    for name in columns["as_text"]:
        table[name] = _text(as_text(table[name])).array
    write_split(folder, table, flagged)
    if data.is_sparse:
        sparse.save_npz(folder / "cleaned.npz", data.features[~flagged], compressed=False)
        sparse.save_npz(folder / "flagged.npz", data.features[flagged], compressed=False)
    return columns


def write_split(folder: Path, table: pd.DataFrame, flagged: np.ndarray) -> None:
    # Building a dictionary of a float column's values takes longer than writing them.
    repeating = [name for name, kind in table.dtypes.items() if kind.kind != "f"]
    for name, rows in (("cleaned", ~flagged), ("flagged", flagged)):
        part = table.take(np.flatnonzero(rows))
        DATASET.validate(part, inplace=True)
        part.to_parquet(folder / f"{name}.parquet", index=True, use_dictionary=repeating)


def _positions(rows: np.ndarray) -> str:
    return ", ".join(map(str, rows[:SHOWN_POSITIONS])) + ", …" * (len(rows) > SHOWN_POSITIONS)


def _column(name: str, values: np.ndarray | None) -> pd.DataFrame | None:
    return None if values is None else pd.DataFrame({name: pd.Series(values, dtype=values.dtype)})


def _storable(column: pd.Series) -> bool:
    """Parquet has no type for a column of mixed types, nor for complex numbers, and a few more."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufM":
        return True
    try:
        column.to_frame().to_parquet(BytesIO(), compression=None)
    except UNSTORABLE:
        return False
    return True


def _text(values: Iterable[str | None]) -> pd.Series:
    """The texts as valid UTF-8, which those that were decoded from broken bytes are not."""
    texts = list(values)
    valid = {text: text and text.encode(errors="backslashreplace").decode() for text in set(texts)}
    return pd.Series(list(map(valid.get, texts)), dtype="str")
