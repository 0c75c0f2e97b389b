"""The user's guard, wherever it sits, and the same model without it."""

from dataclasses import dataclass
from typing import Any

from poisonguard.data.dataset import Dataset
from poisonguard.estimators.fitting import fit_clone, fresh, seeded
from poisonguard.estimators.routing import weight_parameter
from poisonguard.estimators.structure import final
from poisonguard.estimators.validation import check_estimator
from poisonguard.guard import PoisonGuard
from poisonguard.report import Report


@dataclass(frozen=True, eq=False)
class Defence:
    """Two unfitted, seeded models that differ only by the guard. Neither logs to MLflow."""

    guarded: Any
    unguarded: Any
    X_trusted: Any = None
    y_trusted: Any = None

    @classmethod
    def of(cls, model: Any, seed: int, X_trusted: Any = None, y_trusted: Any = None) -> "Defence":
        """From a guard, a Pipeline that ends in one, or a model to put a default guard around."""
        has_guard = isinstance(_last(model), PoisonGuard)
        check_estimator(_last(model).estimator if has_guard else model)
        guarded = seeded(model if has_guard else PoisonGuard(model), seed)
        _last(guarded).set_params(track=False, verbose=False)
        return cls(guarded, fresh(_without_guard(guarded)), X_trusted, y_trusted)

    def fit_unguarded(self, data: Dataset) -> Any:
        return fit_clone(self.unguarded, data.X, data.y, data.sample_weight)

    def fit_guarded(self, data: Dataset, approved: Any = None) -> tuple[Any, Report]:
        model = fresh(self.guarded)
        given = {
            "sample_weight": data.sample_weight,
            "provenance": data.provenance,
            "approved": approved,
            "X_trusted": self.X_trusted,
            "y_trusted": self.y_trusted,
        }
        step = weight_parameter(model).removesuffix("sample_weight")
        params = {step + name: value for name, value in given.items() if value is not None}
        y = data.targets if data.y.ndim > 1 else data.targets.iloc[:, 0]  # A schema may name it.
        return model.fit(data.X, y, **params), _last(model).report_


def _last(model: Any) -> Any:
    return final(model, ("pipeline",))


def _without_guard(model: Any) -> Any:
    if isinstance(model, PoisonGuard):
        return model.estimator
    name, last = model.steps[-1]
    return fresh(model).set_params(**{name: _without_guard(last)})
