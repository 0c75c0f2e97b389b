"""Reading each library's boosted model through its public API. None declines the model."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_sample_weight

from poisonguard.data.containers import n_rows, take
from poisonguard.estimators.structure import library
from poisonguard.influence.engine import Fit
from poisonguard.influence.trees.booster import (
    EXPONENTIAL,
    LOGISTIC,
    SOFTMAX,
    SQUARED,
    Booster,
    BoostingLoss,
    LeafRule,
    best_constant,
    offsets,
    tweedie,
)
from poisonguard.utils.blocks import blocks

# Each library's names for the losses whose leaves are Newton steps. Medians and quantiles are not.
LOSSES = {
    SQUARED: ("squared_error", "regression", "reg:squarederror", "RMSE"),
    LOGISTIC: ("log_loss", "binary", "binary:logistic", "Logloss"),
    EXPONENTIAL: ("exponential",),
    SOFTMAX: ("multiclass", "multi:softprob", "multi:softmax", "MultiClass"),
    tweedie(1): ("poisson", "count:poisson"),
    tweedie(2): ("gamma", "reg:gamma"),
}
APPLY_CELLS = 2**24  # LightGBM and XGBoost answer with four bytes for each row and tree.
ROUNDING = 16 * np.finfo(float).eps  # Bounds the error of adding a leaf value and taking it off.


def hist_gradient_boosting(fit: Fit) -> Booster | None:
    """It has no `apply`, so a leaf is known by its value: the step between two stages."""
    model, outputs = fit.model, fit.model.n_trees_per_iteration_
    loss = _loss(model.loss, outputs)
    if loss is None or model.monotonic_cst is not None:
        return None
    weights = _class_weighted(fit)
    start = best_constant(fit, loss, outputs, weights)
    if loss is SOFTMAX:
        start -= start.mean()

    def steps(X: Any) -> Iterator[tuple[np.ndarray, float]]:
        before = start[:, None]
        regression = fit.output == "target"
        for stage in (model.staged_predict if regression else model.staged_decision_function)(X):
            raw = (loss.unlink(stage) if regression else stage).reshape(len(stage), -1).T
            scale = max(np.abs(raw).max(), np.abs(before).max(), loss is not SQUARED)
            yield from ((step, ROUNDING * scale) for step in raw - before)
            before = raw

    trees, applied = [], []
    for step, rounding in steps(fit.data.X):
        ordered = np.sort(step)
        trees.append(ordered[np.diff(ordered, prepend=-np.inf) > rounding])
        applied.append(_nearest(trees[-1], step))
    return Booster(
        fit,
        loss,
        LeafRule(model.learning_rate, model.l2_regularization),
        start,
        trees,
        lambda X: map(_nearest, trees, (step for step, _ in steps(X))),
        weights,
        rough=model.do_early_stopping_ and model.validation_fraction is not None,
        applied=iter(applied),  # Once read, an iterator lets go of the list.
    )


def gradient_boosting(fit: Fit) -> Booster | None:
    model, outputs = fit.model, fit.model.n_trees_per_iteration_
    loss = _loss(model.loss, outputs)
    if loss is None or model.init not in (None, "zero"):
        return None

    def apply(X: Any) -> Iterator[np.ndarray]:
        X = check_array(X, accept_sparse="csr", dtype=np.float32, order="C")
        return (tree.apply(X, check_input=False) for tree in model.estimators_.flat)

    trees = [model.learning_rate * tree.tree_.value.ravel() for tree in model.estimators_.flat]
    first = take(fit.data.X, np.arange(1))
    raw = getattr(model, "decision_function", model.predict)(first)
    return Booster(
        fit,
        loss,
        LeafRule(model.learning_rate),
        _start(raw, trees, apply(first)),
        trees,
        apply,
        fit.weights,
        curvature=outputs / max(1, outputs - 1),
        fits_start=model.init is None,
        rough=model.subsample < 1 or model.n_iter_no_change is not None,
    )


def lightgbm(fit: Fit) -> Booster | None:
    from lightgbm import Booster as Native

    text = fit.model.booster_.model_to_string()
    given, outputs = Native(model_str=text).params, fit.model.booster_.num_model_per_iteration()
    loss = _loss(given["objective"], outputs, given["tweedie_variance_power"])
    if loss is None or given["boosting"] != "gbdt" or any(given.get("monotone_constraints", ())):
        return None
    weights = _class_weighted(fit)
    fits_start = given["boost_from_average"] and offsets(fit) is None
    start = best_constant(fit, loss, outputs, weights) * fits_start
    trees = [np.array(line.split(), float) for line in re.findall(r"(?m)^leaf_value=(.*)", text)]
    for k in range(outputs):
        trees[k] -= start[k]  # The first trees carry the starting value.
    if loss is LOGISTIC:
        positive = fit.data.y == fit.model.classes_[1]
        if given["is_unbalance"]:
            counts = np.bincount(positive, minlength=2)
            weights = weights * counts.max() / counts[positive.astype(int)]
        weights = weights * np.where(positive, given["scale_pos_weight"], 1)
    damping = np.exp(given["poisson_max_delta_step"]) if given["objective"] == "poisson" else 1
    shares = [given[f"{rows}bagging_fraction"] for rows in ("", "pos_", "neg_")]
    rule = ("learning_rate", "lambda_l2", "lambda_l1", "max_delta_step")
    return Booster(
        fit,
        loss,
        LeafRule(*(given[name] for name in rule)),
        start,
        trees,
        partial(_in_blocks, partial(fit.model.predict, pred_leaf=True), trees),
        weights,
        curvature=damping * outputs / max(1, outputs - 1),
        fits_start=fits_start,
        rough=(given["bagging_freq"] > 0 and min(shares) < 1)
        or given["data_sample_strategy"] == "goss"
        or "\ncat_threshold=" in text,  # A split on categories adds its own small penalty.
    )


def xgboost(fit: Fit) -> Booster | None:
    model, native = fit.model, fit.model.get_booster()
    learner = json.loads(native.save_config())["learner"]
    objective, grower = learner["objective"], learner["gradient_booster"]
    power = objective.get("tweedie_regression_param", {}).get("tweedie_variance_power", 1.5)
    loss = _loss(objective["name"], 1, float(power))
    if (
        loss is None
        or callable(model.objective)
        or grower["name"] != "gbtree"
        or grower["gbtree_model_param"]["num_parallel_tree"] != "1"
        or "1" in grower["tree_train_param"]["monotone_constraints"]
        or model.multi_strategy == "multi_output_tree"
    ):
        return None
    given = grower["tree_train_param"]
    saved = json.loads(native.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    first = take(fit.data.X, np.arange(1))
    leaves = model.apply(first).ravel().astype(int)  # Shorter than `saved` after early stopping.
    trees = [np.array(tree["split_conditions"], float) for tree in saved[: len(leaves)]]
    boost = float(objective.get("reg_loss_param", {}).get("scale_pos_weight", 1))
    damping = objective.get("poisson_regression_param", {}).get("max_delta_step", 0)
    return Booster(
        fit,
        loss,
        LeafRule(*(float(given[name]) for name in ("eta", "lambda", "alpha", "max_delta_step"))),
        _start(model.predict(first, output_margin=True), trees, leaves),
        trees,
        partial(_in_blocks, model.apply, trees),
        fit.weights if boost == 1 else fit.weights * np.where(fit.data.y == 1, boost, 1),
        curvature=2 if loss is SOFTMAX else np.exp(float(damping)),
        fits_start=model.base_score is None,
        rough=float(given["subsample"]) < 1,
    )


def catboost(fit: Fit) -> Booster | None:
    """Its leaves may take several Newton steps, on category statistics that it does not keep."""
    model, given = fit.model, fit.model.get_all_params()
    scale, bias = model.get_scale_and_bias()
    outputs = len(model.classes_) if given["loss_function"] == "MultiClass" else 1
    loss = _loss(given["loss_function"], outputs)
    if loss is None or scale != 1 or given.get("monotone_constraints"):
        return None
    values = model.get_leaf_values().reshape(-1, outputs)
    parts = np.split(values, np.cumsum(model.get_tree_leaf_counts())[:-1])
    trees, weights = [tree for part in parts for tree in part.T], fit.weights
    if given.get("class_weights"):
        weights = weights * ((fit.data.y[:, None] == model.classes_) @ given["class_weights"])
    return Booster(
        fit,
        loss,
        LeafRule(given["learning_rate"], given["l2_leaf_reg"] * weights.mean()),
        np.broadcast_to(np.asarray(bias, float), outputs),
        trees,
        partial(_in_blocks, lambda X: model.calc_leaf_indexes(X).repeat(outputs, axis=1), trees),
        weights,
        curvature=outputs / max(1, outputs - 1),
        fits_start=given["boost_from_average"],
        rough=True,
    )


def _loss(name: Any, outputs: int, power: float = 1.5) -> BoostingLoss | None:
    if name in ("tweedie", "reg:tweedie"):
        return tweedie(power)
    if name == "log_loss" and outputs > 1:
        return SOFTMAX
    return next((loss for loss, names in LOSSES.items() if name in names), None)


def _start(raw: np.ndarray, trees: list[np.ndarray], leaves: Iterable[Any]) -> np.ndarray:
    """What is left of one row's raw scores once its leaves are taken off."""
    added = np.reshape(list(map(np.take, trees, leaves)), (-1, raw.size))
    return raw.ravel() - added.sum(axis=0)


def _class_weighted(fit: Fit) -> np.ndarray:
    class_weight = getattr(fit.model, "class_weight", None)
    if class_weight is None:
        return fit.weights
    return fit.weights * compute_sample_weight(class_weight, fit.data.y)


def _nearest(values: np.ndarray, steps: np.ndarray) -> np.ndarray:
    compact = np.min_scalar_type(len(values))
    return np.searchsorted((values[1:] + values[:-1]) / 2, steps).astype(compact)


def _in_blocks(apply: Callable[[Any], np.ndarray], trees: list[np.ndarray], X: Any) -> np.ndarray:
    leaves = np.empty((len(trees), n_rows(X)), np.min_scalar_type(max(map(len, trees))))
    for rows in blocks(np.arange(n_rows(X)), len(trees), APPLY_CELLS):
        part = X if len(rows) == n_rows(X) else take(X, rows)
        leaves[:, rows[0] : rows[-1] + 1] = apply(part).reshape(len(rows), -1).T
    return leaves


READERS = {
    "sklearn.HistGradientBoosting": hist_gradient_boosting,
    "sklearn.GradientBoosting": gradient_boosting,
    "lightgbm.LGBM": lightgbm,
    "xgboost.XGB": xgboost,
    "catboost.CatBoost": catboost,
}


def read(fit: Fit) -> Booster | None:
    """A subclass from any other package may fit in its own way, and is declined."""
    name = type(fit.model).__name__.removesuffix("Classifier").removesuffix("Regressor")
    reader = READERS.get(f"{library(fit.model)}.{name}")
    multilabel = fit.output != "target" and fit.data.y.ndim > 1
    return None if reader is None or multilabel else reader(fit)
