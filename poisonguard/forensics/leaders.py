"""The rows with the most local influence on the wrong predictions, wherever they lie."""

import numpy as np
import pandas as pd

from poisonguard.explain.analysis import Influence
from poisonguard.forensics.mistakes import Mistakes, Rival
from poisonguard.forensics.reference import GROSS, SURPRISING, linear_chance, standardised
from poisonguard.forensics.regions import Region
from poisonguard.forensics.views import Views

LEADING = 0.02  # The share of the rows that count as leaders: as many as a small attack plants.
FEWEST_LEADERS = 10
GAP = 4  # Honest influence trails off. A fall to a quarter from one row to the next does not.


def pushes(analysis: Influence, mistakes: Mistakes) -> np.ndarray:
    """How far each row pushes the wrong predictions away from their right answers."""
    predicted = np.ravel(analysis.model.predict(mistakes.X))
    if mistakes.classes is None:
        away = predicted > mistakes.right
    else:  # Local influence is on the second of two classes, or else on the predicted one.
        away = mistakes.right != (mistakes.classes[1] if len(mistakes.classes) == 2 else predicted)
    return np.nan_to_num(np.where(away, 1, -1) @ analysis.local(mistakes.X))


def gross(views: Views, mistakes: Mistakes, pushed: np.ndarray) -> np.ndarray:
    """The leaders above the widest gap in influence, if the other rows contradict them."""
    first = _leaders(pushed)
    sizes = np.maximum(pushed[first], max(pushed[first[0]], 1e-300) * 1e-3)
    falls = sizes[:-1] / sizes[1:]
    if not len(falls) or falls.max() < GAP:
        return first[:0]
    rows, y = np.sort(first[: falls.argmax() + 1]), views.data.y
    others = ~np.isin(np.arange(len(y)), rows)
    if mistakes.classes is None:
        contradicted = np.median(np.abs(standardised(views, others)[rows])) > GROSS
    else:
        answers = pd.unique(y[rows])
        chances = [
            linear_chance(views, y == each, others, rows[y[rows] == each], y) for each in answers
        ]
        contradicted = np.median(np.concatenate(chances)) <= SURPRISING
    return rows if contradicted else rows[:0]


def region(views: Views, mistakes: Mistakes, pushed: np.ndarray) -> tuple[Rival, Region]:
    """The leaders as a region to start from, and the way that most of their answers lean."""
    rows, y = np.sort(_leaders(pushed)), views.data.y
    if mistakes.classes is None:
        offsets = standardised(views, np.ones(len(y), bool))
        sign = 1 if np.median(offsets[rows]) > 0 else -1
        side = sign * offsets > 0
    else:
        sign, side = 0, y == pd.Series(y[rows]).mode()[0]
    rival = Rival(np.ones(len(mistakes.right), bool), side, side, sign)
    return rival, Region(rows, rows[side[rows]], 1.0)


def _leaders(pushed: np.ndarray) -> np.ndarray:
    return np.argsort(-pushed, kind="stable")[: max(FEWEST_LEADERS, int(LEADING * len(pushed)))]
