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
