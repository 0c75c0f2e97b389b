"""Train under the guard, and register the model if its audit passes. A refusal fails the run.

mlflow run . --env-manager local -P data=rows.parquet -P target=price -P name=prices
"""

import sys

import mlflow
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import poisonguard

data, target, name, max_removed = sys.argv[1:]
X = pd.read_parquet(data)
y = X.pop(target)

model = make_pipeline(StandardScaler(), Ridge())  # Your own model goes here.
guard = poisonguard.PoisonGuard(model, max_removed=float(max_removed), random_state=0)
with mlflow.start_run():  # The run that `mlflow run` made.
    guard.fit(X, y)
    logged = poisonguard.log_model(guard)
print(guard.report_)

try:
    poisonguard.register_model(logged.model_uri, name)
except poisonguard.GateError as refusal:
    sys.exit(str(refusal))
