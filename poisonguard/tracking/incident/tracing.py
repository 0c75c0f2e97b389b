"""Tracing a logged model: its rows come from its audit, and the findings go to the review queue."""

from dataclasses import dataclass, replace
from typing import Any

import mlflow
import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from poisonguard.data.columns import column_kind
from poisonguard.data.dataset import Dataset
from poisonguard.errors import GateError, InputError
from poisonguard.explain.analysis import Influence
from poisonguard.findings import Finding
from poisonguard.forensics.trace import Cause, causes
from poisonguard.report import Evidence, Report
from poisonguard.tracking import compat
from poisonguard.tracking.gate.attestation import cover, load
from poisonguard.tracking.guarded import guard_in, unguarded
from poisonguard.tracking.log.audit import log_report
from poisonguard.tracking.log.run_page import name_of
from poisonguard.tracking.store.audit_format import Audit
from poisonguard.tracking.store.client import Store
from poisonguard.tracking.store.locations import locate

TRACED_TAG = "poisonguard.traced"  # On the run of a trace: the model's URI.
IN_PYTHON = "Call poisonguard.trace with the model and its rows."


@dataclass(frozen=True, eq=False)
class LoggedFit:
    """A logged model and its audited rows. `steps` came before the guard, if any did."""

    uri: str
    audit: Audit
    data: Dataset
    model: Any
    steps: Pipeline | None

    @classmethod
    def of(cls, store: Store, uri: str) -> "LoggedFit":
        """It loads the model, which runs the code in it."""
        try:
            location = locate(store, uri)
            found = cover(store, location, may_load=True)
            if found.basis != "verified":
                raise GateError("It is not the very model that was audited.")
            if (data := found.audit.dataset()) is None:
                raise GateError("Its audit was logged with log_rows=False.")
            with store.fetched(location.files) as folder:
                model, _ = load(folder)
        except GateError as refusal:
            raise InputError(
                f"{uri} cannot be traced from its audit. {refusal} {IN_PYTHON}"
            ) from None
        model, steps = model if guard_in(model) is None else unguarded(model), None
        if not hasattr(model, "fit"):
            raise InputError(f"{uri} was logged without its training settings. {IN_PYTHON}")
        if found.audit.summary["transformed"]:
            model, steps = model[-1], model[:-1]
        return cls(location.uri, found.audit, data, model, steps)

    def trace(
        self, X_wrong: pd.DataFrame, y_right: Any, seed: int
    ) -> tuple[list[Cause], Audit | None]:
        """The causes, by their positions among the audited rows, and the audit that holds them."""
        if self.steps is not None:
            X_wrong = self.steps.transform(_as_input(self.steps, X_wrong))
        data = replace(self.data, X=_as_input(self.model, self.data.X))
        left_out = self.audit.findings[~self.audit.findings["in_model"]]
        rows = np.setdiff1d(np.arange(len(data)), left_out["row"])
        fitted = data.take(rows)
        analysis = Influence(
            self.model, fitted.X, fitted.y, fitted.sample_weight, random_state=seed
        )
        fitted = replace(
            analysis.data, provenance=fitted.provenance, target_names=data.target_names
        )
        found = causes(analysis, fitted, _as_input(self.model, X_wrong), y_right)
        if not (found := [replace(cause, rows=rows[cause.rows]) for cause in found]):
            return [], None
        influence = np.zeros(len(data))
        influence[rows] = analysis.scores()
        report = Report(
            findings=(*found, *_findings(left_out)),
            influence=influence,
            output=analysis.output,
            engine=analysis.engine,
            estimator=self.audit.summary["estimator"],
            threshold=None,
            max_removed=1.0,
            digest=self.data.digest(),
            evidence=Evidence(data, rows, analysis, self.model, self.model),
        )
        return found, self._logged(report)

    def _logged(self, report: Report) -> Audit:
        experiment_id, tags = self.audit.run.info.experiment_id, {TRACED_TAG: self.uri}
        name = f"trace of {name_of(self.audit.run)}"
        with (
            compat.in_experiment(experiment_id),
            mlflow.start_run(run_name=name, tags=tags, nested=bool(mlflow.active_run())) as run,
        ):
            transformed = self.audit.summary["transformed"]
            return log_report(report, self.data, run.info.run_id, transformed=transformed)


def _as_input(model: Any, X: Any) -> Any:
    """A stored frame in the container that the model was most likely fitted on."""
    if not isinstance(X, pd.DataFrame) or hasattr(model, "feature_names_in_"):
        return X
    is_text = X.shape[1] == 1 and column_kind(X.iloc[:, 0]) in ("text", "category")
    return X.iloc[:, 0] if is_text else X.to_numpy()


def _findings(lines: pd.DataFrame) -> list[Finding]:
    """Stored findings as they were made."""
    firsts = lines.drop_duplicates("finding").set_index("finding")
    return [
        Finding(rows.to_numpy(), *firsts.loc[number, ["kind", "outcome", "reason"]])
        for number, rows in lines.groupby("finding")["row"]
    ]
