"""LightGBM with early stopping and a calibrated threshold, from a table to a served model."""

import lightgbm
import mlflow
import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score
from sklearn.model_selection import TunedThresholdClassifierCV

import poisonguard

rng = np.random.default_rng(0)


def customers(rows):
    X = pd.DataFrame(
        {
            "months": rng.uniform(0, 72, rows).round(1),
            "charge": rng.uniform(20, 120, rows).round(2),
            "calls": rng.poisson(1.5, rows),
            "plan": rng.integers(0, 4, rows),  # Codes, since JSON has no type for categories.
        }
    )
    score = -0.06 * X["months"] + 0.03 * X["charge"] + 0.6 * X["calls"] - 1.5 * (X["plan"] == 2)
    return X, (score + rng.logistic(size=rows) > 2.5).astype(int).rename("churned")


(X, y), checked, holdout, (X_test, y_test) = map(customers, (4000, 1000, 1000, 1000))
# Someone files one loyal customer 60 times as having left.
X.iloc[:60], y.iloc[:60] = [70.0, 25.0, 0, 2], 1

guard = poisonguard.PoisonGuard(lightgbm.LGBMClassifier(n_estimators=500, num_leaves=8, verbose=-1))
with mlflow.start_run():
    guard.fit(
        X,
        y,
        X_trusted=checked[0],  # Without rows known to be right, the copies are held for review.
        y_trusted=checked[1],
        eval_X=checked[0],  # Before LightGBM 4.7: eval_set=[checked].
        eval_y=checked[1],
        callbacks=[lightgbm.early_stopping(20, verbose=False)],
        categorical_feature=["plan"],
    )
    calibrated = CalibratedClassifierCV(FrozenEstimator(guard)).fit(*holdout)
    model = TunedThresholdClassifierCV(calibrated, scoring="f1", cv="prefit", refit=False)
    logged = poisonguard.log_model(model.fit(*holdout))
version = poisonguard.register_model(logged.model_uri, "churn", alias="live")
served = mlflow.pyfunc.load_model("models:/churn@live")

print(guard.report_)
print(f"Trees: {guard.estimator_.best_iteration_}. Threshold: {model.best_threshold_:.2f}.")
print(f"Version {version.version}, holdout: {version.tags['poisonguard.holdout']}.")
print(f"F1 of the served model: {f1_score(y_test, served.predict(X_test)):.2f}.")
