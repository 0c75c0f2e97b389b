"""Cross-validation splits given by position, which must be renumbered when rows are left out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import PredefinedSplit

from poisonguard.data.fit_params import bare


def listed_splits(estimator: Any) -> None:
    """Turn a generator of splits, which would serve only one fit, into a list."""
    for path, cv in _splitters(estimator).items():
        if isinstance(cv, Iterator):
            estimator.set_params(**{path: list(cv)})


def follow_splits(estimator: Any, keep: np.ndarray) -> None:
    """Make the estimator's splits name the same rows among those under the mask `keep`.

    >>> from sklearn.linear_model import RidgeCV
    >>> model = RidgeCV(cv=[([0, 1, 2], [3, 4])])
    >>> follow_splits(model, np.array([True, False, True, True, True]))
    >>> model.cv
    [(array([0, 1]), array([2, 3]))]
    """
    for path, cv in _splitters(estimator).items():
        if isinstance(cv, PredefinedSplit):
            estimator.set_params(**{path: PredefinedSplit(cv.test_fold[keep])})
        elif isinstance(cv, list | tuple | np.ndarray):
            splits = [tuple(_renumbered(rows, keep) for rows in split) for split in cv]
            estimator.set_params(**{path: [each for each in splits if all(map(len, each))]})


def _renumbered(rows: Any, keep: np.ndarray) -> np.ndarray:
    rows = np.arange(len(keep))[rows if isinstance(rows, slice) else np.asarray(rows)]
    return (np.cumsum(keep) - 1)[rows[keep[rows]]]


def _splitters(estimator: Any) -> dict[str, Any]:
    """The splitters that see all the rows: not those inside another, which see one fold."""
    found = {path: cv for path, cv in estimator.get_params().items() if bare(path) == "cv"}
    owners = [path.removesuffix("cv") for path in found]
    return {
        path: cv
        for (path, cv), own in zip(found.items(), owners, strict=True)
        if not any(own != other and own.startswith(other) for other in owners)
    }
