"""The training rows that pushed one prediction up and down most."""

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from poisonguard.data.containers import indexable, n_rows, take, to_pandas, unique_names
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.estimators.predictions import output_of, predictions
from poisonguard.explain.recheck import check_top, with_index
from poisonguard.influence import RowInfluence
from poisonguard.utils.formatting import number, plain

LINE = 140  # Characters of a row that are printed.
ENTRIES = 8  # Of a sparse row, largest first; more do not fit on a line.


@dataclass(frozen=True, eq=False)
class Explanation:
    """One prediction, and the training rows behind it.

    `rows` is indexed by position, from the strongest push up to the strongest push down. `push`
    is the prediction minus what it would be without the row; `local` holds it for every row.
    """

    subject: str
    value: float
    rows: pd.DataFrame
    local: np.ndarray

    @property
    def headline(self) -> str:
        return f"The {self.subject} is {number(self.value)}."

    def __repr__(self) -> str:
        lines = [self.headline]
        for word, sign in (("up", 1), ("down", -1)):
            rows = self.rows[sign * self.rows["push"] > 0][::sign]
            lines.append(f"Pushed {word} most by:" if len(rows) else f"No row pushed it {word}.")
            for row, push, *cells in rows.itertuples(name=None):
                pairs = zip(rows.columns[1:], cells, strict=True)
                text = ", ".join(f"{plain(name)} = {plain(cell, LINE)}" for name, cell in pairs)
                lines.append(f"  {push:+.3g}  row {row}: {plain(text, LINE)}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        table = self.rows.map(plain).to_html(max_cols=20, classes="tex2jax_ignore mathjax_ignore")
        return f"<p>{escape(self.headline)}</p>{table}"


def explain(influence: RowInfluence, x: Any, top: int = 5) -> Explanation:
    """The `top` rows that pushed the prediction for the one row `x` up, and the `top` down."""
    check_top(top)
    x = _one_row(x, influence.data)
    local = influence.local(x).reshape(len(influence.data), -1)[:, 0]
    rows = np.concatenate([strongest(local, top), strongest(-local, top)[::-1]])
    table = with_index(cells(influence.data, rows), influence.data)
    table.insert(0, "push", local[rows])
    values = predictions(influence.model, x)
    subject, columns = followed(influence.model, influence.data, values)
    return Explanation(subject, float(values[0, columns[0]]), table, local)


def strongest(local: np.ndarray, top: int) -> np.ndarray:
    """The positions of the `top` largest positive values, largest first."""
    rows = np.flatnonzero(local > 0)
    return rows[np.argsort(-local[rows], kind="stable")[:top]]


def cells(data: Dataset, rows: np.ndarray, entries: int | None = ENTRIES) -> pd.DataFrame:
    """The answers, provenance and features of these rows, indexed by position.

    Originals take the place of the features. A sparse row is one text, of its largest `entries`.
    """
    part = data.take(rows) if len(rows) else data.take(np.zeros(1, int))
    if part.originals is not None:
        features = pd.DataFrame({"original": part.originals}, dtype=object)
    elif data.is_sparse:
        name = "entries" if entries is None else "largest entries"
        features = pd.DataFrame({name: [_entries(row, entries) for row in part.features]})
    else:
        features = to_pandas(part.X)
    frame = pd.concat([part.targets, part.provenance, features], axis=1)
    frame.columns = unique_names(["push", "index", *frame.columns])[2:]
    return frame[: len(rows)].set_axis(pd.Index(rows, name="row"))


def _entries(row: Any, most: int | None) -> str:
    largest = np.argsort(-np.abs(row.data), kind="stable")[:most]
    digits = "" if most is None else ".3g"
    return ", ".join(f"x{row.indices[at]}: {row.data[at]:{digits}}" for at in largest)


def _one_row(x: Any, data: Dataset) -> Any:
    """`x` as a table of one row, whether it came as one or as `X[i]` or `X.iloc[i]`."""
    if isinstance(x, pd.Series) and isinstance(data.X, pd.DataFrame):
        return pd.DataFrame([x.to_dict()]).infer_objects()
    if isinstance(x, str | dict):
        return pd.DataFrame([x]) if isinstance(data.X, pd.DataFrame) else [x]
    x = indexable(x)
    if np.ndim(x) == np.ndim(take(data.X, np.zeros(1, int))) - 1:
        return np.asarray(x)[None]
    if n_rows(x) != 1:
        raise InputError(
            f"explain takes one row, but got {n_rows(x):,}. Pass X[:1], or use local(X) for many."
        )
    return x


def followed(model: Any, data: Dataset, values: np.ndarray) -> tuple[str, np.ndarray]:
    """A name for the one number to follow in each row of `values`, and its column there.

    It is what `Influence.local` follows, and of several targets the first.
    """
    output, columns = output_of(model), np.zeros(len(values), int)
    if output == "target":
        return f"predicted {plain(data.target_names[0])}", columns
    what = {"probability": "probability of", "decision": "score for", "label": "vote for"}[output]
    if data.y.ndim > 1:
        return f"first output for {plain(data.target_names[0])}", columns
    columns = values.argmax(axis=1) if values.shape[1] > 2 else columns - 1
    label = "the predicted class" if np.ptp(columns) else plain(model.classes_[columns[0]])
    return f"{what} {label}", columns
