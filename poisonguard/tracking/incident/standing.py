"""Where each version of a registered model stands, and moving aliases to one that passes."""

from dataclasses import dataclass, field
from functools import cached_property

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from poisonguard.errors import InputError
from poisonguard.report.policy import Policy
from poisonguard.tracking.gate.decision import OVERRIDE_TAG, Decision, decide
from poisonguard.tracking.store.client import Store
from poisonguard.tracking.store.locations import must_exist, versions_of
from poisonguard.tracking.store.registry import version_tags
from poisonguard.tracking.verdicts.matching import VerdictLog
from poisonguard.tracking.verdicts.recall import mark

SERVING_STAGES = ("Staging", "Production")


@dataclass(frozen=True)
class Move:
    """An alias that was on the `old` version. `new` is None where no version passes."""

    name: str
    alias: str
    old: str
    new: str | None

    def __str__(self) -> str:
        if self.new is None:
            why = "no version passes, of those that could be checked"
            return f"{self.name}@{self.alias} stays on version {self.old}: {why}."
        return f"{self.name}@{self.alias} moved from version {self.old} to {self.new}."


@dataclass(frozen=True, eq=False)
class RegisteredModel:
    """Its versions are judged when first asked about. No model is loaded."""

    store: Store
    name: str
    policy: Policy
    _decisions: dict[str, Decision] = field(default_factory=dict)
    _logs: dict[str, VerdictLog] = field(default_factory=dict)

    @cached_property
    def versions(self) -> list[ModelVersion]:
        with must_exist(f"registered model {self.name!r}"):
            return versions_of(self.store.client, self.name)

    def decision(self, version: ModelVersion) -> Decision:
        uri = f"models:/{self.name}/{version.version}"
        if uri not in self._decisions:
            try:
                found = decide(self.store, uri, self.policy, may_load=False, logs=self._logs)
            except InputError as error:
                found = Decision(uri, [str(error)])
            if found.audit is not None and found.tally is not None:
                mark(
                    self.store, version, found.audit, self._logs[found.audit.run.info.experiment_id]
                )
            self._decisions[uri] = found
        return self._decisions[uri]

    def standing(self, version: ModelVersion) -> str:
        """One of "passed", "overridden", "recalled" and "blocked".

        An override does not cover a Drop that came after it.
        """
        decision = self.decision(version)
        if decision.passed:
            return "passed"
        keys = version_tags(dict.fromkeys([OVERRIDE_TAG, f"{OVERRIDE_TAG}.despite"], ""))
        override, despite = (version.tags.get(key, "") for key in keys)
        is_recalled = decision.tally is not None and decision.tally.dropped_in_model > 0
        if is_recalled and not (override and decision.reasons[0] in despite):
            return "recalled"
        return "overridden" if override and despite and self.policy.allow_override else "blocked"

    def in_use(self) -> list[ModelVersion]:
        """The versions with an alias or a serving stage, or else the newest."""
        return [version for version in self.versions if is_served(version)] or self.versions[-1:]

    def roll_back(self, versions: list[ModelVersion]) -> list[Move]:
        """Move these versions' aliases to the newest version that passes."""
        moves = [
            Move(self.name, alias, str(version.version), self._moved(alias))
            for version in versions
            for alias in version.aliases
        ]
        vars(self).pop("versions", None)
        return moves

    def _moved(self, alias: str) -> str | None:
        for version in reversed(self.versions):
            decision = self.decision(version)
            if not decision.passed or (decision.tally and decision.tally.uncompared):
                continue
            try:
                self.store.client.set_registered_model_alias(self.name, alias, version.version)
            except MlflowException as error:
                if "Blocked: " not in error.message:  # Else the server's policy is stricter.
                    raise
            else:
                return str(version.version)
        return None


def is_served(version: ModelVersion) -> bool:
    return bool(version.aliases) or version.current_stage in SERVING_STAGES
