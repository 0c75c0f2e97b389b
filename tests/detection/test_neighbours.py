"""Balls in a table that is larger than its sample."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from tests.detection.helpers import context_of


@pytest.mark.parametrize("radius", [0.0, 0.3, 1.0, 9.0])
def test_a_ball_holds_the_rows_that_all_distances_give(radius):
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(size=(20_000, 2)), rng.integers(0, 3, 20_000)]
    context = context_of(Ridge(), X, rng.normal(size=20_000))
    for view, points in zip(
        context.views, (context.points.ranked, context.points.scaled), strict=True
    ):
        centre = view.coordinates[:1] + np.float32(0.05)
        gaps = np.linalg.norm(points[context.rows] - centre, axis=1)
        differing = np.setxor1d(
            view.ball(centre, radius, context.rows), context.rows[gaps <= radius]
        )
        assert np.abs(gaps[np.searchsorted(context.rows, differing)] - radius).max(initial=0) < 1e-3
