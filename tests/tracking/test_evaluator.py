"""The gate as an evaluator of `mlflow.models.evaluate`, found through its entry point."""

import mlflow
import pytest
from mlflow.models import MetricThreshold
from mlflow.models.evaluation.validation import ModelValidationFailedException
from sklearn.linear_model import Ridge

from poisonguard import PoisonGuard, Policy, log_model
from poisonguard.errors import InputError
from tests.integrations.test_recipes import TYPOS, prices

TABLE = prices(TYPOS)
X, y = TABLE.drop(columns="price"), TABLE["price"]
PASSED = "poisonguard.gate.passed"

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword:DeprecationWarning:mlflow")


def evaluate(model, **config):
    return mlflow.models.evaluate(
        model,
        TABLE,
        targets="price",
        model_type="regressor",
        evaluators="poisonguard",
        evaluator_config={"gate": True} | config,
    )


@pytest.fixture
def model(store):
    with mlflow.start_run():
        logged = log_model(PoisonGuard(Ridge(), random_state=0).fit(X, y))
    yield logged
    mlflow.clear_active_model()


def test_thresholds_can_enforce_the_gate_and_its_policy(model, store):
    thresholds = {PASSED: MetricThreshold(threshold=1, greater_is_better=True)}
    passing = evaluate(model.model_uri)
    mlflow.validate_evaluation_results(thresholds, passing)
    assert passing.metrics["poisonguard.gate.flagged"] == TYPOS

    with mlflow.start_run() as run:
        failing = evaluate(model.model_uri, policy=Policy(max_removed=0.01))
    with pytest.raises(ModelValidationFailedException):
        mlflow.validate_evaluation_results(thresholds, failing)
    logged = store.get_run(run.info.run_id).data
    assert logged.metrics[PASSED] == 0
    assert "more than max_removed allows" in logged.tags["poisonguard.gate"]


def test_only_the_very_model_passes(model):
    altered = mlflow.pyfunc.load_model(model.model_uri)
    altered.get_raw_model().coef_ *= 2
    assert evaluate(altered).metrics == {PASSED: 0}
    with mlflow.start_run():
        plain = mlflow.sklearn.log_model(Ridge().fit(X, y), name="model", pip_requirements=[])
    assert evaluate(plain.model_uri).metrics == {PASSED: 0}
    with pytest.raises(InputError, match="Pass its URI"):
        evaluate(lambda rows: rows["area"])


@pytest.mark.filterwarnings("ignore:_ImportHookChainedLoader:ImportWarning")  # MLflow's own.
@pytest.mark.filterwarnings("ignore:the load_module:DeprecationWarning")
def test_it_runs_only_on_request(model):
    options = {"targets": "price", "model_type": "regressor"}
    usual = mlflow.models.evaluate(model.model_uri, TABLE, **options).metrics
    config = {"poisonguard": {"gate": True}}
    asked = mlflow.models.evaluate(model.model_uri, TABLE, evaluator_config=config, **options)
    assert not any("poisonguard" in name for name in usual)
    assert {*usual, PASSED} < set(asked.metrics)
