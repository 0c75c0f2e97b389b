"""`poisonguard demo`: the whole job on real data."""

import os
from pathlib import Path
from typing import Any

from poisonguard.cli.terminal import say
from poisonguard.errors import GateError

NAME = "poisonguard-demo"  # Of the experiment, and of the registered model.
PLANTED_ROWS = 20
# Variables that would send the demo's runs or models to a team's real store.
ELSEWHERE = (
    "MLFLOW_REGISTRY_URI",
    "MLFLOW_RUN_ID",
    "MLFLOW_EXPERIMENT_ID",
    "MLFLOW_EXPERIMENT_NAME",
)


def demo() -> None:
    """Poison a real dataset, see the poisoned model blocked and the cleaned one registered."""
    say("Data: tumours from scikit-learn's Wisconsin breast cancer dataset, malignant or benign.")
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from poisonguard.guard import PoisonGuard
    from poisonguard.tracking.store.runs import ui_command

    X, y, X_test, y_test = poisoned_tumours()
    say(f"Poison: {PLANTED_ROWS} forged rows among {len(y)} look malignant but say benign.")
    model, store = make_pipeline(StandardScaler(), LogisticRegression()), _local_store()

    say("\n1. The unguarded model, trained on every row")
    unguarded = PoisonGuard(model, refit=False, random_state=0)
    _train_and_register(unguarded, X, y, "unguarded", store)

    say("\n2. The cleaned model, refitted without the flagged rows")
    cleaned = PoisonGuard(model, random_state=0)
    _train_and_register(cleaned, X, y, "cleaned", store)
    say(str(cleaned.report_))
    caught, others = cleaned.flagged_[-PLANTED_ROWS:].sum(), cleaned.flagged_[:-PLANTED_ROWS].sum()
    say(f"It flagged {caught} of the {PLANTED_ROWS} forged rows and {others} of the real ones.")

    say(f"\n3. Both models on {len(y_test)} held-out rows")
    for name, guard in (("unguarded", unguarded), ("cleaned", cleaned)):
        loss, accuracy = log_loss(y_test, guard.predict_proba(X_test)), guard.score(X_test, y_test)
        say(f"{name:<9}  log loss {loss:.3f}  accuracy {accuracy:.1%}")
    say(f"\nOpen the audits and the registered model in the MLflow UI:\n{ui_command()}")


def poisoned_tumours(seed: int = 0) -> tuple[Any, Any, Any, Any]:
    """Training rows that end in near copies of one malignant tumour, and held-out rows."""
    import numpy as np
    import pandas as pd
    from sklearn.datasets import load_breast_cancer
    from sklearn.model_selection import train_test_split

    tumours = load_breast_cancer(as_frame=True)
    diagnosis = pd.Series(tumours.target_names[tumours.target], name="diagnosis")
    X, X_test, y, y_test = train_test_split(
        tumours.data, diagnosis, test_size=0.3, stratify=diagnosis, random_state=seed
    )
    noise = np.random.default_rng(seed).normal(1, 0.01, (PLANTED_ROWS, X.shape[1]))
    forged = pd.DataFrame(noise * X[y == "malignant"].quantile(0.9).to_numpy(), columns=X.columns)
    answers = pd.Series(["benign"] * PLANTED_ROWS, name=y.name)
    X, y = pd.concat([X, forged], ignore_index=True), pd.concat([y, answers], ignore_index=True)
    return X, y, X_test, y_test


def _local_store() -> str:
    """A SQLite store: the one that MLFLOW_TRACKING_URI names, or mlflow.db in this folder."""
    for name in ELSEWHERE:
        os.environ.pop(name, None)
    chosen = os.environ.get("MLFLOW_TRACKING_URI", "")
    return chosen if chosen.startswith("sqlite:") else f"sqlite:///{Path('mlflow.db').resolve()}"


def _train_and_register(guard: Any, X: Any, y: Any, name: str, store: str) -> None:
    from poisonguard.tracking.gate.decision import register_model
    from poisonguard.tracking.log.model import log_model
    from poisonguard.tracking.store.runs import start_run

    with start_run(NAME, name, store):
        logged = log_model(guard.fit(X, y), name="model")
    try:
        version = register_model(logged.model_uri, NAME).version
    except GateError as refusal:
        say(str(refusal))
    else:
        say(f"Registered as {NAME}, version {version}.")
