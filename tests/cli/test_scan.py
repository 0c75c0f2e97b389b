"""`poisonguard scan` and `poisonguard demo`, from the command line to the MLflow store."""

import json
import re
import subprocess
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pandera.pandas as pandera
import pytest
from typer.testing import CliRunner

from poisonguard.cli import app
from tests.shell import user_environment
from tests.versions import HAS_QUEUES

N, TYPO = 300, 17


def poisonguard(command):
    return CliRunner().invoke(app, command.split())


def scan(options="", file="sales.csv"):
    done = poisonguard(f"scan {file} --target sales --json {options}")
    assert done.exit_code in (0, 1), done.stderr
    result = json.loads(done.stdout)
    assert done.exit_code == (not result["passed"])
    return result


@pytest.fixture(autouse=True)
def sales(tmp_path, monkeypatch):
    """sales.csv in the working folder: a line with noise, and one answer typed 100 times over."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    random = np.random.default_rng(0)
    price = random.uniform(1, 9, N).round(2)
    table = pd.DataFrame(
        {
            "order": [f"{i:05}" for i in range(N)],
            "price": price,
            "shop": random.choice(["north", "south", "west"], N),
            "day": pd.date_range("2024-01-01", periods=N).strftime("%Y-%m-%d"),
            "sales": (100 - 5 * price + random.uniform(-2, 2, N)).round(2),
        }
    )
    table.loc[TYPO, "sales"] *= 100
    table.to_csv("sales.csv", index=False)
    return table


def test_a_scan_prints_logs_and_writes_and_its_model_passes_the_gate(store):
    before = Path("sales.csv").read_text()
    done = poisonguard("scan sales.csv --target SALES --cleaned kept.csv --report report.html")
    assert done.exit_code == 0, done.output
    assert done.stdout.startswith("Task: regression of 'sales', 300 rows")
    assert "left out (id): order" in done.stdout and "Passed: 1 of 300 rows" in done.stdout
    lines = before.splitlines()
    assert Path("kept.csv").read_text().splitlines() == lines[: TYPO + 1] + lines[TYPO + 2 :]
    assert Path("sales.csv").read_text() == before
    assert "Passed" in Path("report.html").read_text(encoding="utf-8")
    register = re.search("poisonguard (gate .*)", done.stdout)[1]
    assert poisonguard(register).exit_code == 0
    assert store.get_model_version("NAME", "1").source


PREDICT = """
import sys
sys.modules["poisonguard"] = None
import mlflow.pyfunc, pandas
table = pandas.read_csv("sales.csv").drop(columns="sales")
print(mlflow.pyfunc.load_model(sys.argv[1]).predict(table).tolist())
"""


def test_the_logged_model_predicts_on_the_raw_file_without_poisonguard(store, sales):
    command = [sys.executable, "-c", PREDICT, scan()["model_uri"]]
    predicted = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    np.testing.assert_allclose(predicted, 100 - 5 * sales["price"], atol=1.5)


def test_positions_count_data_rows_however_the_file_is_saved(sales):
    clean = scan("--no-track")
    assert (clean["flagged"], clean["held"], clean["model_uri"]) == ([TYPO], [], None)
    german = sales.assign(day=pd.to_datetime(sales["day"]).dt.strftime("%d.%m.%Y"))
    lines = german.to_csv(sep=";", decimal=",", index=False).splitlines()
    text = "\r\n".join(["Sales, by day", "", *lines[:5], "", ";;;;", *lines[5:]])
    Path("german.csv").write_bytes(text.encode("utf-8-sig"))
    sales.to_excel("sales.xlsx", index=False, startrow=2)
    assert scan("--no-track", "german.csv") == scan("--no-track", "sales.xlsx") == clean
    assert not Path("mlflow.db").exists()


def test_a_blocked_audit_exits_with_1():
    result = scan("--no-track --max-removed 0")
    assert (result["passed"], result["flagged"], result["held"]) == (False, [], [TYPO])


@pytest.mark.parametrize("form", ["yaml", "json"])
def test_a_schema_checks_features_target_and_left_out_columns(sales, form):
    sales.loc[3, "price"], sales.loc[[5, 6], "order"] = -1, "00005"
    sales.to_csv("sales.csv", index=False)
    columns = {
        "order": pandera.Column(str, unique=True),
        "price": pandera.Column("float32", pandera.Check.gt(0)),
        "day": pandera.Column("datetime64[ns]"),
        "sales": pandera.Column(float, pandera.Check.lt(1000)),
    }
    getattr(pandera.DataFrameSchema(columns), f"to_{form}")(Path(f"schema.{form}"))
    result = scan(f"--no-track --schema schema.{form} --threshold 1000")
    assert result["flagged"] == [3, 5, 6, TYPO]
    assert "order" not in result["columns"]


def test_provenance_trusted_rows_and_a_deployment_sample_reach_the_audit(store, sales):
    sales[100:150].rename(columns=str.upper).iloc[:, ::-1].to_parquet("trusted.parquet")
    sales[200:][["day", "price"]].to_json("deploy.jsonl", orient="records", lines=True)
    result = scan("--provenance shop --trusted trusted.parquet --deploy deploy.jsonl")
    assert (result["flagged"], result["left_out"]["shop"]) == ([TYPO], "provenance")
    model = mlflow.sklearn.load_model(result["model_uri"])
    assert list(model.feature_names_in_) == ["price", "day"]
    folder = Path(mlflow.artifacts.download_artifacts(run_id=result["run_id"]))
    assert json.loads(next(folder.rglob("audit.json")).read_text())["trusted_rows"] == 50


OWN_MODELS = """
import warnings
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline

def bare():
    print("building")
    warnings.warn("take \\x1b[31mcare")
    return LinearRegression()

def whole():
    return make_pipeline(make_column_transformer(("passthrough", ["price"])), LinearRegression())

def classifier():
    return LogisticRegression()

def broken():
    raise KeyError("oops")
"""


@pytest.mark.filterwarnings("always:take")
@pytest.mark.parametrize("model", ["boosted", "own_models:bare", "own_models:whole"])
def test_other_models_find_the_typo(model):
    Path("own_models.py").write_text(OWN_MODELS)
    done = poisonguard(f"scan sales.csv --target sales --json --no-track --model {model}")
    assert json.loads(done.stdout)["flagged"] == [TYPO]
    assert done.stderr == ("building\nWarning: take \\x1b[31mcare\n" if "bare" in model else "")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("none.csv", "Cannot read none.csv. No such file"),
        (".", "Cannot read .. Is a directory"),
        ("sales.csv --ignore prise", "Did you mean 'price'?"),
        ("sales.csv --model boost", "Did you mean 'boosted'?"),
        ("sales.csv --model nowhere:build", "No module named 'nowhere'"),
        ("sales.csv --model own_models:classifier", "but the task is regression"),
        ("sales.csv --model own_models:broken", "KeyError: 'oops'"),
        ("sales.csv --schema none.yaml", "none.yaml: No such file"),
        ("sales.csv --schema own_models.py", "is not a pandera schema"),
        ("sales.csv --trusted few.csv", "few.csv: There is no column 'shop'"),
        ("sales.csv --cleaned ./sales.csv", "would overwrite sales.csv"),
        ("sales.csv --trusted few.csv --cleaned few.csv", "would overwrite few.csv"),
        ("sales.csv --cleaned kept.doc", "must end in .csv"),
        ("sales.csv --report own_models.py", "must end in .html"),
    ],
)
def test_bad_input_gets_one_error_and_leaves_no_file(tmp_path, options, message):
    Path("own_models.py").write_text(OWN_MODELS)
    Path("few.csv").write_text("price,sales\n1,2\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = poisonguard(f"scan {options} --target sales --json")
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith("Error: ") and message in done.stderr
    assert "Traceback" not in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


def test_names_stay_text_on_the_terminal(sales):
    sales.rename(columns={"shop": "[red]\x1b[2J\nPassed"}).to_csv("sales.csv", index=False)
    done = CliRunner().invoke(app, "scan sales.csv --target sales --no-track", color=True)
    assert "category: [red]\\x1b[2J Passed" in done.stdout and "\x1b" not in done.output


HELP = """
import sys
from poisonguard.cli import app
app(["scan", "--help"], standalone_mode=False)
assert not {"numpy", "pandas", "pyarrow", "sklearn", "mlflow"} & set(sys.modules)
"""


def test_help_loads_no_heavy_library():
    done = subprocess.run([sys.executable, "-c", HELP], capture_output=True, text=True)
    assert done.returncode == 0 and "--target" in done.stdout, done.stderr


def test_the_demo_blocks_the_poisoned_model_and_registers_the_cleaned_one(new_database, tmp_path):
    uri, elsewhere = new_database(tmp_path), tmp_path / "elsewhere.db"
    environment = user_environment(MLFLOW_REGISTRY_URI=f"sqlite:///{elsewhere}")
    done = subprocess.run(["poisonguard", "demo"], capture_output=True, text=True, env=environment)
    assert done.returncode == 0
    assert done.stderr == "" if HAS_QUEUES else done.stderr.count("No review queue was made") == 1
    assert done.stdout.index("Blocked") < done.stdout.index("Registered")
    unguarded, cleaned = map(float, re.findall(r"log loss ([\d.]+)", done.stdout))
    assert cleaned < unguarded / 2
    assert re.fullmatch(f"mlflow server .*{re.escape(uri)}", done.stdout.splitlines()[-1])
    client = mlflow.MlflowClient(uri, uri)
    (version,) = client.search_model_versions()
    assert client.get_run(version.run_id).info.run_name == "cleaned" and not elsewhere.exists()
