"""An approved model's stored rows, in the container that a later fit is given."""

from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

from poisonguard.data.containers import is_frame
from poisonguard.data.dataset import Dataset
from poisonguard.detection.approved import sampled
from poisonguard.errors import InputError
from poisonguard.tracking.store.audit_format import Audit


def stored_rows(
    audit: Audit, rows: np.ndarray, like: Dataset, n_new: int, needed: bool
) -> Dataset | None:
    """As many of the audit's rows at these positions as add to a test of `n_new` new ones.

    None if their values were not logged as they are, or do not fit and are not `needed`.
    """
    columns = audit.summary["columns"]
    if columns is None or {*columns.get("features", ()), *columns["targets"]} & {
        *columns["as_text"]
    }:
        return None
    if (stored := audit.dataset()) is None:
        return None
    if _layout(stored) != _layout(like):
        if not needed:
            return None
        raise InputError(
            "The approved model was trained on other columns than these rows have. Use the same "
            "columns, or pass the approved rows themselves in place of approved_model."
        )
    stored = stored.take(sampled(rows, n_new, np.random.default_rng(0)))
    return Dataset(_in_container(stored.features, like), stored.y, provenance=stored.provenance)


def _layout(data: Dataset) -> tuple[Any, int]:
    features = data.features
    names = features.shape[1] if sparse.issparse(features) else set(features.columns)
    return names, len(data.target_names)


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
