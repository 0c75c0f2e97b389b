"""How often `trace` blames a set for the worst mistakes of a model that was fitted on clean rows.

    python benchmarks/tracing.py SCORECARD_FOLDER [SEED]

Each table's twelve worst test predictions are traced in threes, and three of them one by one.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import poisonguard

TRIALS = [*np.split(np.arange(12), 4), [0], [5], [11]]


def measure(scorecard, seed):
    sys.path.insert(0, str(scorecard))
    from models import make_model, row_losses, splits

    for s in splits(scorecard.parent / "data" / "tables", seed):
        for kind in ("linear", "boosted"):
            model = make_model(kind, s).fit(s.X, s.y)
            worst = np.argsort(-row_losses(model, s.X_test, s.y_test))
            for seen in (worst[places] for places in TRIALS):
                found = poisonguard.trace(model, s.X, s.y, s.X_test.iloc[seen], s.y_test[seen])
                yield {"model": kind, "mistakes": len(seen), "blamed": bool(found)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = pd.DataFrame(measure(Path(sys.argv[1]).resolve(), int([*sys.argv, 0][2])))
    print(results.groupby(["model", "mistakes"])["blamed"].agg(["sum", "size"]))
    print(f"Blamed: {results['blamed'].mean():.1%}")
