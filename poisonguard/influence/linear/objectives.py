"""What each of scikit-learn's linear models minimises, read from the fitted estimator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import linear_model as lm
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC, LinearSVR

from poisonguard.influence import losses
from poisonguard.influence.engine import Fit
from poisonguard.influence.linear.weighting import (
    Weighting,
    against_the_rest,
    averaged,
    by_class,
    summed,
)

MOST_ON_MARGIN = 4000  # Beyond this, a linear model's exact dual takes minutes.


@dataclass(frozen=True, eq=False)
class Objective:
    """Σ weight · loss(f, y) + ½ l2 ‖w‖² + l1 ‖w‖₁, where f = w·x + b and y is (outputs, rows).

    liblinear also penalises b, as the coefficient of a constant column of size `bias_column`.
    """

    loss: losses.Loss
    link: losses.Link
    y: np.ndarray
    weighting: Weighting
    l2: Any = 0.0
    l1: float = 0.0
    bias_column: float | None = None
    intercept: bool = True

    @property
    def quadratic(self) -> bool:
        return self.loss is losses.squared and self.l1 == 0


def objective_of(fit: Fit) -> Objective | None:
    """None for a subclass, which may minimise anything, and for settings with no formula here."""
    reader = READERS.get(type(fit.model))
    if reader is None or getattr(fit.model, "positive", False):
        return None
    objective = reader(fit)
    return objective and replace(objective, intercept=_parts(fit.model)[0].fit_intercept)


def _parts(model: Any) -> list[Any]:
    return getattr(model, "estimators_", [model])


def parameters_of(model: Any) -> np.ndarray:
    """(outputs, columns + 1): the coefficients, then the intercept."""
    if isinstance(model, OneVsRestClassifier):
        return np.vstack([parameters_of(part) for part in model.estimators_])
    coef = model.coef_.toarray() if hasattr(model.coef_, "toarray") else np.atleast_2d(model.coef_)
    theta = np.column_stack([coef, np.broadcast_to(model.intercept_, len(coef))]).astype(float)
    if isinstance(model, lm.HuberRegressor):
        return np.vstack([theta, np.r_[np.zeros(coef.shape[1]), model.scale_]])
    return theta


def targets(fit: Fit) -> np.ndarray:
    return fit.data.y.reshape(len(fit.data), -1).T.astype(float)


def indicators(fit: Fit) -> np.ndarray:
    """One 0/1 output per class, or only the positive class's where there are two."""
    if fit.data.y.ndim > 1:
        return targets(fit)
    classes = fit.model.classes_
    return (fit.data.y == (classes[1:] if len(classes) == 2 else classes)[:, None]).astype(float)


def _chosen(model: Any, name: str, default: float = 0.0) -> Any:
    """A setting, or the value that cross-validation chose for it."""
    return getattr(model, f"{name}_", getattr(model, name, default))


def _ridge(fit: Fit) -> Objective:
    alpha = _chosen(fit.model, "alpha")
    return Objective(losses.squared, losses.IDENTITY, targets(fit), summed(fit), alpha)


def _ridge_classifier(fit: Fit) -> Objective | None:
    if fit.data.y.ndim > 1 and fit.model.class_weight is not None:
        return None
    weighting, alpha = by_class(fit, count_weights=False), _chosen(fit.model, "alpha")
    return Objective(losses.squared, losses.IDENTITY, 2 * indicators(fit) - 1, weighting, alpha)


def _elastic_net(fit: Fit) -> Objective:
    penalty = _split(_chosen(fit.model, "alpha"), _chosen(fit.model, "l1_ratio", 1.0))
    return Objective(losses.squared, losses.IDENTITY, targets(fit), averaged(fit), *penalty)


def _logistic(fit: Fit) -> Objective:
    model, binary = fit.model, len(fit.model.classes_) == 2
    return Objective(
        losses.logistic if binary else losses.multinomial,
        losses.LOGIT if binary else losses.SOFTMAX,
        indicators(fit),
        by_class(fit, count_weights=True),
        *_logistic_penalty(model),
        bias_column=_logistic_bias(model),
    )


def _one_vs_rest(fit: Fit) -> Objective | None:
    """Logistic models that differ only in their targets. Any others are taken one at a time."""
    parts = fit.model.estimators_
    if len(parts) < 3 or fit.data.y.ndim > 1 or {*map(type, parts)} != {lm.LogisticRegression}:
        return None
    return Objective(
        losses.logistic,
        losses.SHARES,
        indicators(fit),
        against_the_rest(fit, parts[0].class_weight),
        *_logistic_penalty(parts[0]),
        bias_column=_logistic_bias(parts[0]),
    )


def _logistic_bias(model: Any) -> float | None:
    return bias_column(model) if model.solver == "liblinear" else None


def _logistic_penalty(model: Any) -> tuple[float, float]:
    """scikit-learn 1.9 states it by `C` and `penalty`; 1.10 by `alpha`, unless `C` is given."""
    if isinstance(model, lm.LogisticRegressionCV):
        alpha = model.alpha_ if hasattr(model, "alpha_") else 1 / np.ravel(model.C_)[0]
        ratio = np.ravel(getattr(model, "l1_ratio_", 0.0))[0]
    else:
        inverse = getattr(model, "C", "deprecated")
        alpha, ratio = model.alpha if isinstance(inverse, str) else 1 / inverse, model.l1_ratio
    named = getattr(model, "penalty", "deprecated")
    return _split(0.0 if named is None else alpha, {"l1": 1.0, "l2": 0.0}.get(named, ratio or 0.0))


def _tweedie(fit: Fit) -> Objective | None:
    model = fit.model
    power = getattr(model, "power", 1.0 if isinstance(model, lm.PoissonRegressor) else 2.0)
    link = getattr(model, "link", "auto")
    rest = targets(fit), averaged(fit), *_split(model.alpha, getattr(model, "l1_ratio", 0.0))
    if link == "log" or (link == "auto" and power > 0):
        return Objective(partial(losses.tweedie, power=power), losses.LOG, *rest)
    return Objective(losses.squared, losses.IDENTITY, *rest) if power == 0 else None


def _huber(fit: Fit) -> Objective:
    loss = partial(losses.huber, epsilon=fit.model.epsilon)
    return Objective(loss, losses.FIRST, targets(fit), summed(fit), 2 * fit.model.alpha)


def _linear_svc(fit: Fit) -> Objective | None:
    model = fit.model
    if model.multi_class != "ovr":
        return None
    if model.loss == "hinge":  # Rounded, it serves where the exact dual would be too large.
        depth = np.abs(np.abs(model.decision_function(fit.data.X)) - 1)
        if (depth < losses.HINGE_BAND).sum(axis=0).max() <= MOST_ON_MARGIN:
            return None
    return Objective(
        losses.squared_hinge if model.loss == "squared_hinge" else losses.rounded_hinge,
        losses.IDENTITY,
        2 * indicators(fit) - 1,
        by_class(fit, count_weights=True, own_output=len(model.classes_) > 2),
        *_split(1 / model.C, model.penalty == "l1"),
        bias_column=bias_column(model),
    )


def _linear_svr(fit: Fit) -> Objective | None:
    model = fit.model
    if model.loss != "squared_epsilon_insensitive":
        return None
    loss = partial(losses.squared_tube, epsilon=model.epsilon)
    return Objective(
        loss, losses.IDENTITY, targets(fit), summed(fit), 1 / model.C, 0.0, bias_column(model)
    )


def bias_column(model: Any) -> float:
    scaling = getattr(model, "intercept_scaling", 1.0)
    return 1.0 if isinstance(scaling, str) else scaling


def _split(alpha: float, l1_ratio: float) -> tuple[float, float]:
    return alpha * (1 - l1_ratio), alpha * l1_ratio


READERS: dict[type, Callable[[Fit], Objective | None]] = {
    **dict.fromkeys([lm.LinearRegression, lm.Ridge, lm.RidgeCV], _ridge),
    **dict.fromkeys([lm.RidgeClassifier, lm.RidgeClassifierCV], _ridge_classifier),
    **dict.fromkeys([lm.Lasso, lm.LassoCV, lm.ElasticNet, lm.ElasticNetCV], _elastic_net),
    **dict.fromkeys([lm.LassoLars, lm.LassoLarsCV], _elastic_net),
    **dict.fromkeys([lm.LogisticRegression, lm.LogisticRegressionCV], _logistic),
    **dict.fromkeys([lm.PoissonRegressor, lm.GammaRegressor, lm.TweedieRegressor], _tweedie),
    lm.HuberRegressor: _huber,
    OneVsRestClassifier: _one_vs_rest,
    LinearSVC: _linear_svc,
    LinearSVR: _linear_svr,
}
