"""A guard that release 0.1.0 pickled opens whole."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pickled_guard_predicts_reports_and_fits_again():
    guard = pickle.loads((Path(__file__).parent / "format_1" / "guard.pickle").read_bytes())
    X, y = load_diabetes(return_X_y=True)
    np.testing.assert_allclose(guard.predict(X), Ridge(alpha=0.1).fit(X[3:], y[3:]).predict(X))
    assert np.flatnonzero(guard.flagged_).tolist() == [0, 1, 2]
    assert str(guard.report_).startswith("Passed: 3 of 442 rows")
    assert "3 of 442 rows" in guard.report_.to_html()
    assert clone(guard).fit(X, y).report_.passed
