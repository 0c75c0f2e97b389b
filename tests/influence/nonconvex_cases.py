"""Trees, boosting and networks for the contract suite: a factory, and a word of the engine name."""

import pytest
from sklearn import ensemble, neural_network, tree

FEW = {"n_estimators": 6, "random_state": 0}
HIST = {"max_iter": 6, "min_samples_leaf": 5, "random_state": 0}
# A loose tolerance stops the fit early, with no warning that it has not converged.
MLP = {"hidden_layer_sizes": (5,), "learning_rate_init": 0.05, "tol": 0.1, "random_state": 0}


def lightgbm(kind, **settings):
    quiet = {"min_child_samples": 5, "n_jobs": 1, "verbose": -1}
    return getattr(pytest.importorskip("lightgbm"), f"LGBM{kind}")(**FEW | quiet | settings)


def xgboost(kind, **settings):
    return getattr(pytest.importorskip("xgboost"), f"XGB{kind}")(**FEW | {"n_jobs": 1} | settings)


CASES = {
    "tree classifier": (lambda: tree.DecisionTreeClassifier(random_state=0), "trees"),
    "tree regressor": (lambda: tree.DecisionTreeRegressor(max_depth=3, random_state=0), "trees"),
    "forest classifier": (lambda: ensemble.RandomForestClassifier(**FEW), "trees"),
    "forest regressor": (lambda: ensemble.RandomForestRegressor(**FEW), "trees"),
    "extra trees classifier": (lambda: ensemble.ExtraTreesClassifier(**FEW), "trees"),
    "extra trees regressor": (lambda: ensemble.ExtraTreesRegressor(**FEW), "trees"),
    "boosting classifier": (lambda: ensemble.GradientBoostingClassifier(**FEW), "boosting"),
    "boosting regressor": (lambda: ensemble.GradientBoostingRegressor(**FEW), "boosting"),
    "hist classifier": (lambda: ensemble.HistGradientBoostingClassifier(**HIST), "boosting"),
    "hist regressor": (lambda: ensemble.HistGradientBoostingRegressor(**HIST), "boosting"),
    "lightgbm classifier": (lambda: lightgbm("Classifier"), "boosting"),
    "lightgbm regressor": (lambda: lightgbm("Regressor"), "boosting"),
    "xgboost classifier": (lambda: xgboost("Classifier"), "boosting"),
    "xgboost regressor": (lambda: xgboost("Regressor"), "boosting"),
    "mlp classifier": (lambda: neural_network.MLPClassifier(**MLP), "network"),
    "mlp regressor": (lambda: neural_network.MLPRegressor(**MLP), "network"),
}
