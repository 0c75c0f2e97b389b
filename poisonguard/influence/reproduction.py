"""Whether the rows and fit parameters that were given are those that the model was fitted with."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError, RefitError
from poisonguard.estimators import boosters
from poisonguard.estimators.fitting import refit, refittable
from poisonguard.estimators.predictions import predictions
from poisonguard.estimators.structure import comes_from, final
from poisonguard.influence.engine import Fit
from poisonguard.influence.probing import sample

COMPARED_ROWS = 2_000
NEGLIGIBLE = 0.01  # Of the spread of the predictions: what a solver's tolerance may leave.
# A model that is left to chance lies as far from one refit as the others do. So few refits give
# their spread only roughly, hence the wide margin.
MOST_REFITS = 16
DEVIATIONS = 6
NEXT_STEP = (
    "Pass the rows that it was fitted on, with the same sample_weight and other fit parameters, "
    "such as eval_set, callbacks, init_score or base_margin."
)


def as_fitted(model: Any, data: Dataset) -> Dataset:
    """The data, noting where early stopping ended if refits lack the set that decided it."""
    if data.fit_params.named("eval_(set|X)") is not None:
        return data
    rounds = boosters.stopped_at(final(model))
    return replace(data, fit_params=replace(data.fit_params, rounds=rounds))


def check_reproducible(fit: Fit) -> None:
    """Raise unless a refit predicts as the model does, or as nearly as chance lets two refits."""
    # A skorch network may hold a module, whose first weights training has overwritten.
    if not refittable(fit.model) or comes_from(final(fit.model), ("skorch",)):
        return
    model = final(fit.model, ("search",))
    X = sample(fit.data.X, COMPARED_ROWS, fit.seed)
    given, everything = predictions(model, X), np.ones(len(fit.data), dtype=bool)

    def refitted() -> np.ndarray:
        try:
            with warnings.catch_warnings(action="ignore"):  # The user's own fit gave them.
                again = refit(model, fit.data, everything)
        except (RefitError, TypeError) as error:
            cause = error.__cause__ or error
            raise InputError(f"The model cannot be fitted again ({cause}). {NEXT_STEP}") from error
        return predictions(again, X, getattr(model, "classes_", None))

    first = refitted()
    gap = fit.distance(given - first).mean()
    gap -= NEGLIGIBLE * fit.distance(given - given.mean(axis=0)).mean()
    chance: list[float] = []
    while gap > max(chance, default=1e-12) and len(chance) < MOST_REFITS and chance[:2] != [0, 0]:
        chance.append(fit.distance(refitted() - first).mean())
    logs = np.log(np.add(chance, 1e-12))  # An erratic fit's distances span orders of magnitude.
    if not chance or np.log(gap) <= max(logs.max(), logs.mean() + DEVIATIONS * logs.std()):
        return
    raise InputError(
        f"Fitted again on what it was given, this {type(model).__name__} predicts otherwise, by "
        f"{gap:.3g} on average, so its scores would be those of another model. {NEXT_STEP}"
    )
