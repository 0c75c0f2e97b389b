"""An Airflow 3 DAG that checks incoming rows, and trains, audits, gates and registers a model.

The tasks call the `poisonguard` command, so it can live in an environment of its own: set
POISONGUARD to its path, and MLFLOW_TRACKING_URI to the store, wherever the tasks run. After a
refusal, give the verdicts and clear the `gate` task. With Drop verdicts, start a new run.
"""

import json
import os
import subprocess

from airflow.sdk import Param, dag, task
from airflow.sdk.exceptions import AirflowFailException

BLOCKED = 1


def poisonguard(*arguments, may_block=False):
    """The command's output. An error may be retried; a refusal would only be repeated."""
    command = [os.environ.get("POISONGUARD", "poisonguard"), *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode != BLOCKED:
        result.check_returncode()
    elif not may_block:
        raise AirflowFailException(result.stdout)
    return result.stdout


@dag(
    schedule=None,
    params={
        "file": Param(type="string", description="The training table"),
        "target": Param(type="string", description="The column to predict"),
        "name": Param(type="string", description="The registered model's name"),
        "incoming": Param("", type="string", description="A file of the rows that are new"),
        "approved_model": Param("", type="string", description="Such as models:/NAME@champion"),
        "max_removed": Param(0.2, type="number", minimum=0, maximum=1),
    },
)
def guarded_training():
    @task
    def check(params):
        """Stop before any training if the incoming rows contradict the approved model's."""
        if params["incoming"]:
            options = [
                f"--target={params['target']}",
                f"--approved-model={params['approved_model']}",
            ]
            print(poisonguard("check", *options, "--", params["incoming"]))

    @task
    def train(params):
        """Fit under the guard, and log the model with its audit, whatever the outcome."""
        options = [f"--target={params['target']}", f"--max-removed={params['max_removed']}"]
        if params["approved_model"]:
            options.append(f"--approved-model={params['approved_model']}")
        result = poisonguard("scan", "--json", *options, "--", params["file"], may_block=True)
        return json.loads(result)["model_uri"]

    @task
    def audit(model_uri):
        """Put the findings in the task's log."""
        print(poisonguard("review", model_uri, may_block=True))

    @task
    def gate(model_uri):
        print(poisonguard("gate", model_uri))

    @task
    def register(model_uri, params):
        print(poisonguard("gate", model_uri, f"--register={params['name']}", "--alias=champion"))

    model_uri = check() >> train()
    audit(model_uri) >> gate(model_uri) >> register(model_uri)


guarded_training()
