import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal

import mlflow
import numpy as np
import pandas as pd
import pandera.errors
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import poisonguard
from poisonguard.errors import InputError
from poisonguard.findings import Finding
from poisonguard.tracking import tables
from poisonguard.tracking.autolog import autolog_paused
from tests.shell import user_environment
from tests.tracking.cases import TYPOS, cards_of, cleaning, folder_of, holding, table


def on_numbers():
    """A model that ignores any column beyond the table's own three."""
    return make_pipeline(make_column_transformer(("passthrough", [0, 1, 2])), Ridge())


def test_a_fit_logs_its_outcome_rows_and_lineage(store, real_page):
    X, y = table()
    with mlflow.start_run(description="My own notes.") as active:
        guard = cleaning().fit(X, y)
    run, folder = store.get_run(active.info.run_id), folder_of(guard)

    assert run.data.tags["poisonguard.status"] == "passed"
    assert run.data.params["poisonguard.threshold"] == "0.12"
    assert run.data.metrics["poisonguard.flagged"] == len(TYPOS)
    description = run.data.tags["mlflow.note.content"]
    assert description.startswith("**Passed: 4 of 200 rows") and "report.html" in description
    assert description.endswith("My own notes.")
    whole = X.assign(price=y).rename_axis("row")
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "cleaned.parquet"), whole.drop(TYPOS))
    pd.testing.assert_frame_equal(pd.read_parquet(folder / "flagged.parquet"), whole.loc[TYPOS])
    assert json.loads((folder / "audit.json").read_text())["format"] == 2
    assert "Passed" in (folder / "report.html").read_text()
    shown = mlflow.load_table(f"poisonguard/{folder.name}/findings.json", run_ids=[run.info.run_id])
    assert shown["positions"].astype(int).tolist() == np.argsort(-guard.influence_)[:4].tolist()
    sizes = {i.dataset.name: json.loads(i.dataset.profile) for i in run.inputs.dataset_inputs}
    assert {name: size["num_rows"] for name, size in sizes.items()} == {
        "audited": 200,
        "cleaned": 196,
        "flagged": 4,
    }
    for given in run.inputs.dataset_inputs:
        assert mlflow.data.get_source(given).load()


def test_the_digest_sees_a_change_that_mlflows_own_would_miss(store):
    X, y = table(12_000)
    with mlflow.start_run() as active:
        cleaning().fit(X, y)
        cleaning().fit(X, y.mask(y.index == 11_999, 0.0))
    inputs = store.get_run(active.info.run_id).inputs.dataset_inputs
    assert len({i.dataset.digest for i in inputs if i.dataset.name == "audited"}) == 2


def test_without_a_run_nothing_is_touched_or_loaded(tmp_path):
    script = (
        "import sys; from sklearn.linear_model import Ridge; from poisonguard import PoisonGuard;"
        "fit = lambda: PoisonGuard(Ridge(), threshold=9).fit([[0], [1], [2], [3]], [0, 1, 2, 4]);"
        "fit(); assert 'mlflow' not in sys.modules; import mlflow; fit()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=user_environment(), check=True)
    assert not list(tmp_path.iterdir())


def test_track_true_needs_a_run_and_false_ignores_one(store):
    with pytest.raises(InputError, match="needs an active run"):
        cleaning(track=True).fit(*table())
    with mlflow.start_run() as active:
        cleaning(track=False).fit(*table())
    assert not store.list_artifacts(active.info.run_id)


def test_several_fits_in_one_run_keep_separate_audits(store):
    with mlflow.start_run() as active:
        first, second = cleaning().fit(*table()), holding().fit(*table(300))
    run = store.get_run(active.info.run_id)
    assert len(pd.read_parquet(folder_of(first) / "cleaned.parquet")) == 196
    assert len(pd.read_parquet(folder_of(second) / "cleaned.parquet")) == 300
    assert run.data.tags["poisonguard.status"] == "blocked"
    assert "Passed" not in run.data.tags["mlflow.note.content"]
    limits = [value for key, value in run.data.params.items() if key.endswith("max_removed")]
    assert sorted(limits) == ["0.0", "0.2"]


def test_a_long_search_does_not_overflow_the_runs_list_of_tables(store):
    earlier = [
        {"path": f"poisonguard/audit-{n}-00000000/findings.json", "type": "table"}
        for n in range(105)
    ]
    with mlflow.start_run(tags={"mlflow.loggedArtifacts": json.dumps(earlier)}) as active:
        mlflow.log_table({"a": [1]}, "before.json")
        for _ in range(3):
            cleaning().fit(*table())
        mlflow.log_table({"a": [2]}, "after.json")
    assert mlflow.load_table("before.json", run_ids=[active.info.run_id])["a"].item() == 1


@pytest.fixture
def autolog(store):
    mlflow.sklearn.autolog(log_models=False, log_datasets=False, silent=True)
    yield
    mlflow.sklearn.autolog(disable=True)


def test_under_autolog_a_fit_makes_one_run(store, autolog, real_page):
    X, y = table()
    guard = cleaning(DecisionTreeRegressor(max_depth=2), n_jobs=1).fit(X[:40], y[:40])
    (run,) = mlflow.search_runs(output_format="list")
    assert run.data.params["max_depth"] == "2"
    assert poisonguard.log_audit(guard).run_id == run.info.run_id
    Ridge().fit(X, y)
    assert len(mlflow.search_runs()) == 2


def test_autolog_stays_paused_until_the_last_fit_ends(store, autolog):
    def short_fit():
        with autolog_paused():
            pass

    with autolog_paused(), ThreadPoolExecutor(1) as pool:
        pool.submit(short_fit).result()
        Ridge().fit(*table())
    assert mlflow.search_runs().empty


def test_with_log_rows_off_no_value_reaches_the_store(store, tmp_path, real_page):
    X, y = table()
    X["town"] = np.where(X.index.isin(TYPOS), "SECRETVILLE", "SECRETON")
    X.index = [f"SECRET-{row}" for row in range(200)]
    X.iloc[TYPOS, 2], y[TYPOS] = 0.7654321, 61.234567
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["town"]), remainder="passthrough"
    )
    guard = holding(make_pipeline(encode, Ridge()), threshold=0.01, log_rows=False)
    guard.fit(X, y, provenance=X["town"] + " Ltd", row_ids=X.index)
    whole = Finding(np.array(TYPOS), "source", "held", "One source.", 1.0, where="SECRETVILLE")
    guard.report_ = replace(guard.report_, findings=(whole,))

    folder = folder_of(guard)
    stored = [
        pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else path.read_bytes()
        for path in tmp_path.rglob("*")
        if path.is_file()
    ]
    cards = "".join(card.request_preview + card.response_preview for card in cards_of(guard))
    for value in (b"SECRET", b"0.76543", b"61.234"):
        assert not any(value in content for content in [*stored, cards.encode()])
    cleaned = pd.read_parquet(folder / "cleaned.parquet")
    assert list(cleaned) == ["hash"] and cleaned.index.tolist() == list(range(200))


def test_sparse_rows_stay_sparse(store):
    X, y = table()
    folder = folder_of(cleaning().fit(sparse.csr_array(X.to_numpy()), y))
    assert (sparse.load_npz(folder / "flagged.npz").toarray() == X.iloc[TYPOS]).all(axis=None)
    assert sparse.load_npz(folder / "cleaned.npz").shape == (196, 3)
    assert pd.read_parquet(folder / "flagged.parquet")["price"].tolist() == y[TYPOS].tolist()


@pytest.mark.parametrize("container", [np.asarray, pl.from_pandas, lambda X: X.to_numpy().tolist()])
def test_any_container_is_logged(store, container):
    X, y = table()
    folder = folder_of(cleaning().fit(container(X), y.tolist(), sample_weight=np.ones(200)))
    expected = np.column_stack([X, y, np.ones(200)])[TYPOS]
    assert (pd.read_parquet(folder / "flagged.parquet").to_numpy() == expected).all()


def test_awkward_columns_lose_nothing(store):
    X, y = table()
    odd = {
        "mixed": [1, "one", None, 2.5] * 50,
        "huge": [2**80] * 200,
        "broken": ["caf\udce9"] * 200,
        "complex": [1j] * 200,
        "decimal": [Decimal("1.10")] * 200,
        "list": [[1, "a"]] * 200,
    }
    X = X.assign(**{name: pd.Series(cells, dtype=object) for name, cells in odd.items()})
    X = X.assign(bins=pd.cut(X["age"], 2), thin=pd.arrays.SparseArray(np.zeros(200)))
    X = X.assign(row=7, hash="h", price=8, sample_weight=9, __index_level_0__=10)
    X.attrs["loader"] = object()
    before = X.copy()
    guard = cleaning(on_numbers()).fit(X, y, np.ones(200), provenance=X[["hash"]])

    flagged = pd.read_parquet(folder_of(guard) / "flagged.parquet")
    assert flagged.index.tolist() == TYPOS and flagged.shape[1] == X.shape[1] + 3
    assert flagged["mixed"].fillna("").tolist() == ["2.5", "", "1", "2.5"]
    first = flagged.iloc[0]
    assert first[["row", "price", "sample_weight", "__index_level_0__"]].tolist() == [7, 8, 9, 10]
    assert (first["price.1"], first["huge"], first["decimal"]) == (
        y[3],
        str(2**80),
        odd["decimal"][0],
    )
    pd.testing.assert_frame_equal(X, before)


def test_an_audit_can_be_logged_later_but_only_of_the_same_rows(store):
    X, y = table()
    guard = cleaning().fit(X, y)
    saved = pickle.loads(pickle.dumps(guard))
    with pytest.raises(InputError, match=r"log_audit\(guard, X, y\)"):
        poisonguard.log_model(saved)
    with pytest.raises(InputError, match="not the rows"):
        poisonguard.log_audit(saved, X, y + 1)
    assert mlflow.search_runs().empty

    audit = poisonguard.log_audit(saved, X, y)
    assert poisonguard.log_audit(saved).id == audit.id
    assert poisonguard.register_model(poisonguard.log_model(saved).model_uri, "homes")
    assert len(mlflow.search_runs()) == 1
    X.iloc[0, 0] = 5.0
    with pytest.raises(InputError, match="changed since"):
        poisonguard.log_audit(guard)


def test_the_tables_that_are_written_have_schemas_that_bite(store):
    folder = folder_of(cleaning().fit(*table()))
    findings = tables.FINDINGS.validate(pd.read_parquet(folder / "findings.parquet"))
    rows = tables.ROWS.validate(pd.read_parquet(folder / "rows.parquet"))
    cleaned = tables.DATASET.validate(pd.read_parquet(folder / "cleaned.parquet"))
    for schema, broken in [
        (tables.FINDINGS, findings.assign(outcome="maybe")),
        (tables.FINDINGS, findings.assign(row=3)),
        (tables.ROWS, rows.assign(influence=-1.0)),
        (tables.DATASET, pd.concat([cleaned, cleaned])),
    ]:
        with pytest.raises(pandera.errors.SchemaError):
            schema.validate(broken)
