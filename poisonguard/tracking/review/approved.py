"""Retraining: the last approved model's cleaned rows as the trusted reference."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from poisonguard.audit import History
from poisonguard.data.containers import is_frame
from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.tracking.gate.decision import check_model
from poisonguard.tracking.store.audit_format import Audit
from poisonguard.tracking.store.client import while_reachable
from poisonguard.tracking.store.keys import KNOWN_BY, keys_of, matched


def approved_history(model_uri: str, data: Dataset, transformed: bool, given: History) -> History:
    """What the approved model's audit adds to the `given` history of these rows."""
    approved, new_rows = approved_rows(model_uri, data, transformed)
    if given.new_rows is not None:
        new_rows = np.intersect1d(new_rows, given.new_rows)
    return History((), approved, new_rows)


def approved_rows(model_uri: str, data: Dataset, transformed: bool) -> tuple[Dataset, np.ndarray]:
    """The rows that the approved model was trained on, and the positions in `data` of the others.

    Where the stored values cannot be used, because they were not logged or because earlier
    Pipeline steps have changed them, the reference is those rows of `data` that it was trained on.
    """
    decision = check_model(model_uri)
    if decision.audit is None or not decision.passed:
        raise InputError(f"approved_model must pass the gate. {decision}")
    audit = decision.audit
    columns = audit.summary["columns"]
    trained, keys = while_reachable(lambda: _trained_keys(audit)), keys_of(data, audit.layout)
    is_new = np.ones(len(data), dtype=bool)
    both = matched(audit.rows[:0] if keys is None else keys, trained)
    is_new[both["row"]] = both["outgrown"]

    has_values = columns is not None and not (transformed or audit.summary["transformed"])
    if has_values and not set(columns["as_text"]) & {
        *columns.get("features", ()),
        *columns["targets"],
    }:
        return while_reachable(lambda: _cleaned(audit, data)), np.flatnonzero(is_new)
    if is_new.all():
        raise InputError(
            f"No row of this fit is among those of {model_uri}, and its own rows cannot be used: "
            "they were not logged as they are, or earlier Pipeline steps changed them. Put the "
            "Pipeline inside the guard, pass row_ids to both fits, or pass X_trusted."
        )
    return data.take(~is_new), np.flatnonzero(is_new)


def _trained_keys(audit: Audit) -> pd.DataFrame:
    return audit.rows.drop(index=audit.findings.loc[~audit.findings["in_model"], "row"])[KNOWN_BY]


def _cleaned(audit: Audit, like: Dataset) -> Dataset:
    columns, table = audit.summary["columns"], audit.table("cleaned.parquet")
    if "features" in columns:
        features = table[columns["features"]].reset_index(drop=True)
    else:
        with audit.file("cleaned.npz") as path:
            features = sparse.load_npz(path)
    if _layout(features) != _layout(like.features) or len(columns["targets"]) != len(
        like.target_names
    ):
        raise InputError(
            "The approved model was trained on other columns than this fit has. Use the same "
            "columns, or pass X_trusted and y_trusted in place of approved_model."
        )
    y = table[columns["targets"]].to_numpy().reshape(-1, *like.y.shape[1:])
    weights = table[columns["weights"][0]] if "weights" in columns else None
    return Dataset.of(_in_container(features, like), y, weights)


def _layout(features: Any) -> Any:
    return features.shape[1] if sparse.issparse(features) else set(features.columns)


def _in_container(features: Any, like: Dataset) -> Any:
    """The stored features in the kind of container that the estimator is given."""
    X = like.X
    if like.is_sparse:
        return type(X)(features)
    features = features[like.features.columns]
    if isinstance(X, pd.DataFrame):
        return features.set_axis(X.columns, axis=1)
    if is_frame(X):
        return nw.from_arrow(features, backend=nw.get_native_namespace(X)).to_native()
    if isinstance(X, list | tuple) and isinstance(X[0], dict):
        return [row.dropna().to_dict() for _, row in features.astype(object).iterrows()]
    cells = features.to_numpy().reshape(-1, *np.shape(X[:1])[1:])
    if isinstance(X, pd.Series):
        return pd.Series(cells, name=X.name)
    return cells.tolist() if isinstance(X, list | tuple) else cells
