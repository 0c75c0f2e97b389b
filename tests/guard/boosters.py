"""Each boosting library's way to stop early and to read categories."""

import pytest

LIBRARIES = ["lightgbm", "xgboost", "catboost"]


def booster(library, X_valid, y_valid, kind="Regressor", categories=True, **settings):
    """An estimator, and the fit parameters that make it stop early on these rows."""
    module = pytest.importorskip(library)
    settings = {"n_estimators": 40, "learning_rate": 0.3, "max_depth": 3} | settings
    params = {"eval_set": [(X_valid, y_valid)]}
    if library == "lightgbm":
        settings = {"verbose": -1, "n_jobs": 1, "min_child_samples": 5} | settings
        params = {
            "eval_X": (X_valid,),
            "eval_y": (y_valid,),
            "callbacks": [module.early_stopping(3)],
        }
        return getattr(module, f"LGBM{kind}")(**settings), params
    if library == "xgboost":
        settings |= {"early_stopping_rounds": 3, "enable_categorical": categories, "n_jobs": 1}
        return getattr(module, f"XGB{kind}")(**settings), params
    settings |= {"allow_writing_files": False, "thread_count": 1}
    settings |= {"cat_features": ["town"]} if categories else {}
    return getattr(module, f"CatBoost{kind}")(**settings), params | {"early_stopping_rounds": 3}
