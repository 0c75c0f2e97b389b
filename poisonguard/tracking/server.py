"""The gate inside the MLflow server: `mlflow server --app-name poisonguard`.

POISONGUARD_MODELS limits it to some registered names, and POISONGUARD_POLICY names a policy file.
It hashes a model's files and never loads them.
"""

import json
import logging
import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import flask
from google.protobuf.json_format import ParseDict, ParseError

from poisonguard.errors import GateError, InputError
from poisonguard.report.policy import Policy
from poisonguard.tracking import compat
from poisonguard.tracking.gate.decision import (
    OVERRIDE_TAG,
    Decision,
    admit,
    as_policy,
    decide,
    tag_version,
)
from poisonguard.tracking.store.client import STORE_ERRORS, Store, every
from poisonguard.tracking.store.registry import server_store

PROMPT_SOURCES = ("dummy-source", "prompt-template")  # MLflow allows a prompt no other source.
WITHDRAWN = ("archived", "none")  # Taking a version out of use needs no audit.

logger = logging.getLogger("mlflow.poisonguard")


def create_app() -> Any:
    """The `poisonguard` app: MLflow's server with the gate."""
    compat.flask_app().before_request(_Gate.from_environment().check)
    return compat.served_app()


def create_auth_app() -> Any:
    """The `poisonguard-auth` app: MLflow's basic auth, and then the gate."""
    app = compat.authenticated_app()
    compat.flask_app().before_request(_Gate.from_environment(authenticated=True).check)
    return app


@dataclass(frozen=True)
class _Gate:
    patterns: list[str]
    policy: Policy
    authenticated: bool

    @classmethod
    def from_environment(cls, authenticated: bool = False) -> "_Gate":
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
        patterns = [part.strip() for part in os.environ.get("POISONGUARD_MODELS", "").split(",")]
        policy = as_policy(os.environ.get("POISONGUARD_POLICY") or None)
        return cls(
            [pattern.casefold() for pattern in patterns if pattern] or ["*"], policy, authenticated
        )

    def check(self) -> flask.Response | None:
        """Runs before every request. A response stops the request."""
        if (
            flask.request.endpoint not in compat.GATED_ENDPOINTS
            or flask.request.method == "OPTIONS"
        ):
            return None
        action, kind = compat.GATED_ENDPOINTS[flask.request.endpoint]
        checks = {
            "create": self._create,
            "promote": self._promote,
            "transition": self._transition,
            "rename": self._rename,
        }
        try:
            checks[action](_message(kind))
        except GateError as refusal:
            return _error(403, "PERMISSION_DENIED", str(refusal))
        except InputError as error:
            return _error(400, "INVALID_PARAMETER_VALUE", str(error))
        except STORE_ERRORS as error:  # Never a 5xx, which clients would retry for minutes.
            if getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST":
                return _error(404, "RESOURCE_DOES_NOT_EXIST", str(error))
            return _error(403, "PERMISSION_DENIED", f"Blocked: the gate could not decide. {error}")
        return None

    def _create(self, request: Any) -> None:
        if not self._covers(request.name) or request.source in PROMPT_SOURCES:
            return
        tags = self._admit(request.source, {tag.key: tag.value for tag in request.tags})

        @flask.after_this_request
        def record(response: flask.Response) -> flask.Response:
            if response.status_code == 200:
                tag_version(
                    _store(),
                    request.name,
                    json.loads(response.get_data())["model_version"]["version"],
                    tags,
                )
            return response

    def _promote(self, request: Any) -> None:
        if self._covers(request.name):
            self._check_version(request.name, request.version)

    def _transition(self, request: Any) -> None:
        if request.stage.lower() not in WITHDRAWN:
            self._promote(request)

    def _rename(self, request: Any) -> None:
        """A model that moves under a gated name brings its versions and aliases along."""
        if self._covers(request.new_name) and not self._covers(request.name):
            search = _store().client.search_model_versions
            for version in every(
                search, filter_string=f"name = {json.dumps(request.name, ensure_ascii=False)}"
            ):
                self._check_version(request.name, version.version)

    def _check_version(self, name: str, number: str) -> None:
        version = compat.stored_version(name, number)
        if version.source not in PROMPT_SOURCES:
            uri = f"models:/{name}/{version.version}"
            tag_version(_store(), name, number, self._admit(uri, version.tags))

    def _admit(self, uri: str, claimed: dict[str, str]) -> dict[str, str]:
        """The tags to record on a version that has, or asks for, the `claimed` ones."""
        try:
            decision = decide(_store(), uri, self.policy, may_load=False)
        except InputError as error:
            decision = Decision(uri, [str(error)])
        credentials = flask.request.authorization if self.authenticated else None
        user = getattr(credentials, "username", None) or claimed.get(
            f"{OVERRIDE_TAG}.by", "unknown"
        )
        override = claimed.get(OVERRIDE_TAG)
        tags = admit(decision, self.policy, override, user)
        if not decision.passed:
            logger.warning("%r overrode the gate for %r: %r", user, uri, override)
        return tags

    def _covers(self, name: str) -> bool:
        # Some databases ignore case and trailing spaces when they look a name up.
        return any(fnmatchcase(name.strip().casefold(), pattern) for pattern in self.patterns)


@cache
def _store() -> Store:
    return server_store(compat.open_server_stores())


def _message(kind: Any) -> Any:
    """The request as MLflow's own handler will read it. Old clients encode the JSON twice."""
    try:
        body = json.loads(flask.request.get_data())
        body = json.loads(body) if isinstance(body, str) else body
        return ParseDict(body, kind(), ignore_unknown_fields=True)
    except (ValueError, TypeError, ParseError) as error:
        raise InputError(f"The request's body cannot be read: {error}") from error


def _error(status: int, code: str, message: str) -> flask.Response:
    return flask.make_response(flask.jsonify(error_code=code, message=message), status)
