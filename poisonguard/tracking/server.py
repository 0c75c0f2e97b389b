"""The gate inside the MLflow server: `mlflow server --app-name poisonguard`.

POISONGUARD_MODELS limits it to some registered names, and POISONGUARD_POLICY names a policy file.
"""

import os
import sys
from collections.abc import Callable
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException

from poisonguard.errors import InputError
from poisonguard.tracking.gate.decision import as_policy
from poisonguard.tracking.plugin import compat
from poisonguard.tracking.plugin.gate import Gate
from poisonguard.tracking.plugin.hooks import refusing
from poisonguard.tracking.plugin.review import Review, let_reviewer_in


def __getattr__(name: str) -> Callable[[], Any]:
    """`create_app` and `create_auth_app`, the apps `poisonguard` and `poisonguard-auth`.

    `mlflow server` looks its app up before it starts any worker. Only then can a wrong setting
    stop it: a worker that fails is restarted for ever.
    """
    if name not in ("create_app", "create_auth_app"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return _factory(authenticated=name == "create_auth_app")
    except (InputError, MlflowException) as error:
        sys.exit(f"Error: the poisonguard server cannot start. {error}")


def _factory(authenticated: bool) -> Callable[[], Any]:
    app = compat.flask_app()
    if missing := sorted(set(compat.GATED_ENDPOINTS) - set(app.view_functions)):
        raise InputError(
            f"MLflow {mlflow.__version__} has no endpoint {missing[0]}, so models could pass "
            "unchecked. Upgrade poisonguard, or go back to the MLflow that it ran with."
        )
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    names = [
        part.strip().casefold() for part in os.environ.get("POISONGUARD_MODELS", "").split(",")
    ]
    policy = as_policy(os.environ.get("POISONGUARD_POLICY") or None)
    gate = Gate([name for name in names if name] or ["*"], policy, authenticated)
    if authenticated:
        compat.prepare_auth()

    def create() -> Any:
        if authenticated:
            app.before_request(let_reviewer_in)
        served = compat.authenticated_app() if authenticated else compat.served_app()
        app.before_request(refusing(gate.check))
        app.before_request(refusing(Review(policy, authenticated).check))
        return served

    return create
