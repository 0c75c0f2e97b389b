"""A plain PyTorch loop: audit the rows with a stand-in, train on the cleaned ones, and attest."""

import mlflow
import numpy as np
import torch
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge

import poisonguard

X, y = load_diabetes(return_X_y=True)
y[:3] *= 100  # Three misplaced decimal points.


def train(X, y):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(10, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))
    optimiser = torch.optim.Adam(network.parameters(), lr=0.2)
    inputs, targets = torch.tensor(X).float(), torch.tensor(y).float()[:, None]
    for _ in range(300):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(network(inputs), targets).backward()
        optimiser.step()
    return network


with mlflow.start_run():
    guard = poisonguard.PoisonGuard(Ridge(alpha=0.1)).fit(X, y)
    X_clean, y_clean = X[~guard.flagged_], y[~guard.flagged_]
    logged = mlflow.pytorch.log_model(
        train(X_clean, y_clean),
        name="network",
        input_example=X_clean[:2].astype(np.float32),
        pip_requirements=["torch"],
    )
    poisonguard.attest(logged.model_uri, guard, X_clean, y_clean)
version = poisonguard.register_model(logged.model_uri, "progression")

print(guard.report_)
print(f"Version {version.version}, training: {version.tags['poisonguard.training']}.")
