"""The gate on the registry's endpoints. It hashes a model's files and never loads them."""

import logging
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import flask

from poisonguard.errors import GateError, InputError
from poisonguard.report.policy import Policy
from poisonguard.tracking.gate.decision import OVERRIDE_TAG, Decision, admit, decide, tag_version
from poisonguard.tracking.plugin import compat
from poisonguard.tracking.plugin.hooks import store
from poisonguard.tracking.store.locations import versions_of

PROMPT_SOURCES = ("dummy-source", "prompt-template")  # MLflow allows a prompt no other source.
WITHDRAWN = ("archived", "none")  # Taking a version out of use needs no audit.
STATE_IT_AGAIN = (
    "An override holds only under the name that it was given for. To state it for this one, use "
    "`poisonguard gate --register NAME --override REASON`."
)

logger = logging.getLogger("mlflow.poisonguard")


@dataclass(frozen=True)
class Gate:
    """`patterns` are the gated names, in lower case."""

    patterns: list[str]
    policy: Policy
    authenticated: bool

    def check(self) -> None:
        if flask.request.endpoint in compat.GATED_ENDPOINTS:
            action, kind = compat.GATED_ENDPOINTS[flask.request.endpoint]
            getattr(self, f"_{action}")(compat.message(kind))

    def _create(self, request: Any) -> None:
        if not self._covers(request.name) or request.source in PROMPT_SOURCES:
            return
        decision, claimed = self._decide(request.source), {t.key: t.value for t in request.tags}
        original = {} if decision.version is None else decision.version.tags
        inherited = OVERRIDE_TAG in claimed and claimed[OVERRIDE_TAG] == original.get(OVERRIDE_TAG)
        tags = self._admit(decision, claimed, inherited)
        _pin_source(request.source, decision)

        @flask.after_this_request
        def record(response: flask.Response) -> flask.Response:
            if response.status_code == 200:
                number = response.get_json(force=True)["model_version"]["version"]
                _retag(request.name, number, tags, claimed if inherited else {})
            return response

    def _promote(self, request: Any) -> None:
        if self._covers(request.name):
            version = compat.registry().get_model_version(request.name, request.version)
            tag_version(store(), version.name, version.version, self._admit_version(version))

    def _transition(self, request: Any) -> None:
        if request.stage.lower() not in WITHDRAWN:
            self._promote(request)

    def _rename(self, request: Any) -> None:
        """A model that moves under a gated name brings its versions and aliases along."""
        if self._covers(request.new_name) and not self._covers(request.name):
            versions = versions_of(compat.registry(), request.name)
            admitted = [self._admit_version(version, inherited=True) for version in versions]
            for version, tags in zip(versions, admitted, strict=True):
                _retag(version.name, version.version, tags, version.tags)

    def _admit_version(self, version: Any, inherited: bool = False) -> dict[str, str]:
        if version.source in PROMPT_SOURCES:
            return {}
        decision = self._decide(f"models:/{version.name}/{version.version}")
        return self._admit(decision, version.tags, inherited)

    def _decide(self, uri: str) -> Decision:
        try:
            return decide(store(), uri, self.policy, may_load=False)
        except InputError as error:
            return Decision(uri, [str(error)])

    def _admit(
        self, decision: Decision, claimed: dict[str, str], inherited: bool
    ) -> dict[str, str]:
        """The tags for a version that has, or asks for, the `claimed` ones."""
        override = claimed.get(OVERRIDE_TAG)
        if inherited and override is not None and not decision.passed:
            raise GateError(f"{decision} {STATE_IT_AGAIN}")
        user = compat.signed_in() if self.authenticated else claimed.get(f"{OVERRIDE_TAG}.by")
        tags = admit(decision, self.policy, override, user or "unknown")
        if not decision.passed:
            logger.warning("%r overrode the gate for %r: %r", user, decision.model_uri, override)
        return tags

    def _covers(self, name: str) -> bool:
        # Some databases ignore case and trailing spaces when they look a name up.
        return any(fnmatchcase(name.strip().casefold(), pattern) for pattern in self.patterns)


def _pin_source(source: str, decision: Decision) -> None:
    """Have the very model stored that was judged. A run's model name can come to mean another."""
    model = decision.model
    if source.startswith("runs:") and model is not None and model.model_id is not None:
        compat.body().pop("modelId", None)
        compat.body().update(source=model.uri, model_id=model.model_id)
        if compat.body()["source"] != model.uri:  # It was encoded twice.
            raise InputError(f"Give the source as {model.uri}.")


def _retag(name: str, number: str, tags: dict[str, str], inherited: dict[str, str]) -> None:
    """An override that came along must not open the gate later."""
    for key in (key for key in inherited if key.startswith(OVERRIDE_TAG)):
        compat.registry().delete_model_version_tag(name, number, key)
    tag_version(store(), name, number, tags)
