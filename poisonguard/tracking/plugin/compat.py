"""All that the plugin uses of the server's internals. Check it first on an upgrade of MLflow."""

import json
import os
import secrets
from importlib.util import find_spec
from typing import Any

import flask
import mlflow.server
from google.protobuf.json_format import ParseDict, ParseError
from mlflow.protos import model_registry_pb2 as messages
from mlflow.server import handlers

from poisonguard.errors import InputError

# The endpoints that can put a model to use: what each does, and its request's type.
GATED_ENDPOINTS = {
    "_create_model_version": ("create", messages.CreateModelVersion),
    "_set_registered_model_alias": ("promote", messages.SetRegisteredModelAlias),
    "_transition_stage": ("transition", messages.TransitionModelVersionStage),
    "_rename_registered_model": ("rename", messages.RenameRegisteredModel),
}
CLICK_ENDPOINTS = ("_create_assessment", "_update_assessment")
DELETE_TRACES, DELETE_RUN = "_delete_traces", "_delete_run"
SET_CARD_STATUS = "_set_review_queue_item_status"
LIST_QUEUES = "_list_review_queues"
QUEUE_ENDPOINTS = (LIST_QUEUES, "_get_review_queue", "_list_review_queue_items", SET_CARD_STATUS)
MOST_REVIEWERS = 10  # MLflow's limit for one queue.


def flask_app() -> flask.Flask:
    """The server's Flask app, through which every registry request passes."""
    return mlflow.server.app


def served_app() -> Any:
    """The Flask app in the form that the running web server needs."""
    is_uvicorn = os.environ.get("_MLFLOW_SGI_NAME", "uvicorn") == "uvicorn"
    if not (is_uvicorn and find_spec("mlflow.server.fastapi_app")):
        return flask_app()
    from mlflow.server.fastapi_app import create_fastapi_app

    return create_fastapi_app(flask_app())


def authenticated_app() -> Any:
    """The served app behind MLflow's basic auth."""
    from mlflow.server import auth

    return auth.create_app(flask_app())


def prepare_auth() -> None:
    """What `mlflow server` does before it starts its workers, but only for the name basic-auth."""
    if not os.environ.get("MLFLOW_FLASK_SERVER_SECRET_KEY"):
        raise InputError("Set MLFLOW_FLASK_SERVER_SECRET_KEY to a long random text.")
    if hasattr(mlflow.server, "_bootstrap_basic_auth"):
        if not os.environ.get("_MLFLOW_AUTH_ADMIN_BOOTSTRAPPED"):
            mlflow.server._bootstrap_basic_auth()
        os.environ["_MLFLOW_AUTH_ADMIN_BOOTSTRAPPED"] = "true"
    os.environ.setdefault("_MLFLOW_INTERNAL_GATEWAY_AUTH_TOKEN", secrets.token_hex(32))


def signed_in() -> str | None:
    """The user whom the server's own sign-in accepts for this request, by whichever method."""
    from mlflow.server import auth

    known = flask.g.get("mlflow_authenticated_user")
    return known or getattr(auth.authenticate_request(), "username", None)


def may_review(queue: Any, user: str) -> bool:
    """Whether the user's permissions allow answers in this queue, once it has them as a member."""
    from mlflow.server import auth

    if auth.store.get_user(user).is_admin:
        return True
    if hasattr(auth, "_review_queue_permission"):
        return bool(auth._review_queue_permission(queue, user).can_update)
    return bool(auth._get_experiment_permission(queue.experiment_id, user).can_update)


def open_stores() -> str:
    """Open the server's own stores, and say where it keeps the artifacts that it serves."""
    handlers.initialize_backend_stores()
    serves = os.environ.get(mlflow.server.SERVE_ARTIFACTS_ENV_VAR) == "true"
    return os.environ.get(mlflow.server.ARTIFACTS_DESTINATION_ENV_VAR, "") if serves else ""


def registry() -> Any:
    """The server's registry. A client hides the versions and models that are tagged as prompts."""
    return handlers._get_model_registry_store()


def tracking() -> Any:
    return handlers._get_tracking_store()


def body() -> dict[str, Any]:
    """The request's JSON, in the very object that MLflow's handler will read if it is a dict."""
    try:
        given = flask.request.get_json(force=True, silent=True)
        given = json.loads(given) if isinstance(given, str) else given  # From old clients.
    except ValueError:
        given = None
    if not isinstance(given, dict):
        raise InputError("The request's body is not a JSON object.")
    return given


def field(name: str) -> Any:
    """A field of the request, in either of its spellings."""
    given = flask.request.args if flask.request.method == "GET" else body()
    first, *rest = name.split("_")
    return given.get(name, given.get(first + "".join(map(str.title, rest))))


def message(kind: Any) -> Any:
    """The request as MLflow's own handler will read it."""
    try:
        return ParseDict(body(), kind(), ignore_unknown_fields=True)
    except (ValueError, TypeError, ParseError) as error:
        raise InputError(f"The request's body cannot be read: {error}") from error
