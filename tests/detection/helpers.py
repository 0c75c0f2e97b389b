import numpy as np
from sklearn.base import is_classifier

from poisonguard import Influence
from poisonguard.data.dataset import Dataset
from poisonguard.detection.context import SearchContext
from poisonguard.detection.features import embed
from poisonguard.detection.reference.targets import BinnedTarget


def context_of(model, X, y, source=None):
    """A search's first context, with every fiftieth row already taken out."""
    data, model, rows = Dataset.of(X, y, provenance=source), model.fit(X, y), np.arange(len(y))
    space, points = embed(model, X, rows)
    target = BinnedTarget.of(data.y, is_classifier(model), "target")
    influence = Influence(model, X, y).scores()
    return SearchContext(data, space, points, target, influence, rows % 50 != 49, rows, 0)


def assert_found(guard, poison, recall=0.95, honest=0.01):
    assert guard.flagged_[poison].mean() >= recall
    assert guard.flagged_[~poison].mean() <= honest
    assert guard.report_.passed


def assert_held(guard, poison, recall=0.95, honest=0.01):
    """Honest data can take these forms, so nothing goes until a person has looked."""
    assert guard.held_[poison].mean() >= recall
    assert guard.held_[~poison].mean() <= honest
    assert not guard.flagged_.any()
    assert not guard.report_.passed
