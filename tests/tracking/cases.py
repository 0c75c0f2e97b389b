"""A table with known typos, and guards whose outcome on it does not depend on detection."""

from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import poisonguard
from poisonguard import PoisonGuard
from poisonguard.cli import app
from tests.versions import HAS_QUEUES

TYPOS = [3, 50, 120, 199]
THRESHOLD = 0.12  # Each typo shifts predictions by more than this, and no other row does.


def table(rows=200, seed=0, typos=TYPOS):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-1, 1, (rows, 3)), columns=["size", "age", "rooms"])
    y = pd.Series(2 * X["size"] - X["age"] + rng.normal(0, 0.1, rows), name="price")
    y.iloc[typos] += 60
    return X, y


def cleaning(estimator=None, **settings):
    """Flags the typos and passes."""
    return PoisonGuard(estimator or Ridge(), **{"threshold": THRESHOLD, **settings})


def holding(estimator=None, **settings):
    """May remove nothing, so it holds the typos and is blocked."""
    return cleaning(estimator, max_removed=0, **settings)


def logged(model, X=None, y=None, **fit_params):
    """Fit and log in a new run, and return the model's URI."""
    with mlflow.start_run():
        model.fit(*(table() if X is None else (X, y)), **fit_params)
        return poisonguard.log_model(model).model_uri


def log_plainly(model, name="model", **options):
    """As MLflow alone would log it."""
    options = {"serialization_format": "cloudpickle", "pip_requirements": []} | options
    return mlflow.sklearn.log_model(model, name=name, **options).model_uri


def folder_of(model):
    """Where the audit of a guard lies in a local store."""
    return Path(mlflow.artifacts.download_artifacts(poisonguard.log_audit(model).uri))


def files_of(model_uri):
    location = mlflow.get_logged_model(model_uri.removeprefix("models:/")).artifact_location
    return Path(mlflow.artifacts.download_artifacts(location))


def cards_of(model):
    """The guard's cards, in the order in which the queue shows them."""
    if not HAS_QUEUES:
        pytest.skip("this MLflow has no review queues")
    audit = poisonguard.log_audit(model)
    traces = mlflow.search_traces(
        locations=[audit.run.info.experiment_id],
        run_id=audit.run_id,
        return_type="list",
        include_spans=False,
    )
    return sorted((trace.info for trace in traces), key=lambda info: -info.request_time)


def click(card, keep, author="reviewer"):
    """What the UI sends for one click."""
    source = mlflow.entities.AssessmentSource("HUMAN", author)
    return mlflow.log_feedback(
        trace_id=card.trace_id, name="poisonguard_verdict", value=keep, source=source
    )


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def positions(mask):
    return np.flatnonzero(mask).tolist()
