"""The guard as a sampler in an imbalanced-learn Pipeline.

Put it before any oversampler, which would multiply the poison:

    make_pipeline(GuardSampler(PoisonGuard(LogisticRegression())), SMOTE(), LogisticRegression())

Its audit covers the guard's own model and not the steps after it, so the gate blocks the Pipeline.
To register one, put the guard around the whole Pipeline instead.
"""

import warnings

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing


class GuardSampler(BaseEstimator):
    """Drops the rows that `guard` flags. Held rows stay, with a warning.

    `sample_indices_` has the positions of the kept rows, and `guard_.report_` the findings.
    """

    def __init__(self, guard):
        self.guard = guard

    def fit(self, X, y, **fit_params):
        self.guard_ = clone(self.guard).fit(X, y, **fit_params)
        self.sample_indices_ = np.flatnonzero(~self.guard_.flagged_)
        if not self.guard_.report_.passed:
            warnings.warn(" ".join(self.guard_.report_.reasons), stacklevel=2)
        return self

    def fit_resample(self, X, y, **fit_params):
        kept = self.fit(X, y, **fit_params).sample_indices_
        return _safe_indexing(X, kept), _safe_indexing(y, kept)
