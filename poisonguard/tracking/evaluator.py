"""The gate's decision as metrics of `mlflow.models.evaluate`, for those who ask for it.

MLflow loads this module in every evaluation, so the rest of poisonguard is imported only on use.
"""

from typing import Any

from mlflow import MlflowClient
from mlflow.models.evaluation import EvaluationResult, ModelEvaluator

from poisonguard.errors import InputError

AUDIT_METRICS = ("rows", "flagged", "held", "shift")


class GateEvaluator(ModelEvaluator):
    """Runs when its config has `"gate": True`. `"policy"` is a Policy or the path of one.

    `poisonguard.gate.passed` is 1 or 0, and the run's tag `poisonguard.gate` says why. Where an
    audit covers the model, its `rows`, `flagged`, `held` and `shift` have the same prefix.
    """

    @classmethod
    def can_evaluate(cls, *, evaluator_config: dict[str, Any], **_: Any) -> bool:  # type: ignore[override]
        return bool(evaluator_config.get("gate"))

    def evaluate(  # type: ignore[override]
        self, *, model: Any, run_id: str, evaluator_config: dict[str, Any], **_: Any
    ) -> EvaluationResult:
        if getattr(model, "model_id", None) is None:
            raise InputError("The gate judges a logged model. Pass its URI as `model`.")
        outcome, values = _judge(model, evaluator_config.get("policy"))
        MlflowClient().set_tag(run_id, "poisonguard.gate", outcome)
        metrics = {f"poisonguard.gate.{name}": float(value) for name, value in values.items()}
        return EvaluationResult(metrics, artifacts={})  # MLflow logs them to the run and the model.


def _judge(model: Any, policy: Any) -> tuple[str, dict[str, float]]:
    from poisonguard.tracking.gate.decision import check_model
    from poisonguard.tracking.gate.fingerprint import fingerprint
    from poisonguard.tracking.store.client import UnreadableError

    decision = check_model(f"models:/{model.model_id}", policy)
    try:
        summary = None if decision.audit is None else decision.audit.summary
    except UnreadableError:  # The decision gives this as its reason.
        summary = None
    if summary is None:
        return str(decision), {"passed": False}
    # A loaded model takes its id from its own files, which may be an altered copy.
    if fingerprint(model.get_raw_model()) not in summary["covers"]:
        return f"Blocked: this is not the model logged as {decision.model_uri}.", {"passed": False}
    return str(decision), {"passed": decision.passed} | {n: summary[n] for n in AUDIT_METRICS}
