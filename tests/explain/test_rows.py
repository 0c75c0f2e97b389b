"""Rows to re-check, rows that carry another sample, and rows behind one prediction."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.svm import SVC

from poisonguard import Influence
from poisonguard.errors import InputError

CONTAINERS = {
    "array": lambda X: X,
    "sparse": sparse.csr_matrix,
    "pandas": lambda X: pd.DataFrame(X, [f"id{n // 2}" for n in range(len(X))]).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(X, [f"x{n}" for n in range(X.shape[1])]),
}
every_container = pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)


def influence_of(model, X, y):
    return Influence(model.fit(X, y), X, y)


def line(n=300):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    return X, X @ [1, 2, 3] + rng.normal(0, 0.3, n)


@pytest.mark.parametrize("last", [LogisticRegression(), SVC()], ids=["probabilities", "margins"])
def test_flipped_labels_come_first_with_the_right_label(last):
    X, codes = load_breast_cancer(return_X_y=True)
    flipped = np.random.default_rng(0).permutation(len(X)) < 40
    truth, y = (np.array(["bad", "good"])[each] for each in (codes, codes ^ flipped))
    table = influence_of(make_pipeline(StandardScaler(), last), X, y).recheck(top=40)
    assert flipped[table.index].mean() > 0.75
    assert (table["predicted"] == truth[table.index]).mean() > 0.75
    assert table["doubt"].is_monotonic_decreasing
    assert f"predict {table['predicted'].iloc[0]}," in table["reason"].iloc[0]


def test_on_spambase_it_finds_more_flips_than_either_loss(shared):
    X = pd.read_parquet(shared / "data/tables/spambase.parquet").sample(frac=1, random_state=0)
    flipped = np.arange(len(X)) % 10 == 0
    y = X.pop("spam").to_numpy(int) ^ flipped
    model = make_pipeline(StandardScaler(), LogisticRegression())
    found = flipped[influence_of(model, X, y).recheck(top=460).index].sum()
    for proba in (model.predict_proba(X), cross_val_predict(model, X, y, method="predict_proba")):
        assert found > flipped[np.argsort(proba[np.arange(len(y)), y])[:460]].sum()


@every_container
def test_a_wrong_target_comes_first_with_what_it_should_be(container):
    X, y = line()
    right, y[7] = y[7], 40
    table = influence_of(Ridge(), container(X), y).recheck(top=3)
    assert (table.index[0], table["answer"].iloc[0]) == (7, 40)
    assert table["predicted"].iloc[0] == pytest.approx(right, abs=1)
    if container is CONTAINERS["pandas"]:
        assert table["index"].iloc[0] == "id3"


def test_every_row_is_ranked_with_rare_classes_or_several_targets():
    X, y = load_iris(return_X_y=True)
    y[0], y[[60, 61]] = 7, 9
    table = influence_of(LogisticRegression(max_iter=500), X, y).recheck(top=None)
    assert sorted(table.index) == list(range(150))
    X, y = line()
    targets = np.c_[1000 * y, y]
    targets[5, 1] += 20
    assert influence_of(Ridge(), X, targets).recheck().index[0] == 5
    with pytest.raises(InputError, match="top must be"):
        influence_of(Ridge(), X, y).recheck(top=0)


def hospital(n, age, seed):
    rng = np.random.default_rng(seed)
    return np.c_[rng.normal(80, 10, n), rng.normal(age, 11, n).round()]


@every_container
def test_an_older_hospital_leans_on_the_few_elderly_patients(container):
    X, older = hospital(1500, 42, seed=0), hospital(300, 76, seed=1)
    y = X[:, 1] ** 2 / 500 + np.random.default_rng(2).normal(size=1500)
    model = make_pipeline(PolynomialFeatures(), StandardScaler(with_mean=False), Ridge(0.01))
    influence = influence_of(model, container(X), y)
    result, scores = influence.reliance(container(older)), influence.scores(container(older))
    carriers = result.carriers.index
    assert scores[carriers].sum() >= scores.sum() / 2 > scores[carriers[:-1]].sum()
    assert np.median(X[carriers[:20], 1]) > np.quantile(X[:, 1], 0.95)
    (gap,) = result.gaps.itertuples()
    name, sign, age = gap.rule.split()
    assert (name, sign) == ("x1", ">")
    elderly = X[:, 1] > float(age)
    assert gap.share_of_training == pytest.approx(elderly.mean())
    assert gap.share_of_sample == pytest.approx(np.mean(older[:, 1] > float(age)))
    assert gap.share_of_carriers == pytest.approx(elderly[carriers].mean())
    assert gap.share_of_influence > 4 * gap.share_of_training
    assert f"Collect more rows where {gap.rule}" in str(result)


def test_a_sample_like_the_training_rows_has_no_gap():
    X = hospital(1000, 42, seed=0)
    influence = influence_of(Ridge(), X, X[::-1, 0])
    for size in (3, 30, 3000):
        assert influence.reliance(hospital(size, 42, seed=size)).gaps.empty
    with pytest.raises(InputError, match="no rows"):
        influence.reliance(X[:0])


@every_container
def test_the_strongest_pushes_are_those_of_real_refits(container):
    X, y = line(60)
    prediction = Ridge().fit(X, y).predict(X[:1])[0]
    without = [
        Ridge().fit(np.delete(X, i, 0), np.delete(y, i)).predict(X[:1])[0] for i in range(60)
    ]
    real = prediction - np.array(without)
    model = Ridge(tol=1e-12)
    result = influence_of(model, container(X), y).explain(container(X[:1]), top=3)
    order = np.argsort(-real)
    assert result.rows.index.tolist() == [*order[:3], *order[-3:]]
    np.testing.assert_allclose(result.rows["push"], real[result.rows.index], rtol=1e-4)
    assert result.value == pytest.approx(prediction)


def test_one_row_can_be_given_bare():
    X, y = line(60)
    frame = CONTAINERS["pandas"](X)
    expected = influence_of(Ridge(), X, y).explain(X[4:5]).local
    np.testing.assert_allclose(influence_of(Ridge(), X, y).explain(X[4]).local, expected)
    np.testing.assert_allclose(
        influence_of(Ridge(), frame, y).explain(frame.iloc[4]).local, expected
    )
    with pytest.raises(InputError, match="one row"):
        influence_of(Ridge(), X, y).explain(X[:2])


def test_a_text_is_explained_by_texts_that_stay_text():
    texts = ["win cash <b>now</b>\x1b[2J", "cheap pills", "lunch today", "meeting notes"]
    labels = ["spam", "spam", "ham", "ham"]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression())
    result = influence_of(model, texts, labels).explain("win cash", top=1)
    assert result.rows["text"].iloc[0] == texts[0]
    assert str(result).startswith("The probability of spam is 0.")
    assert "\x1b" not in str(result)
    assert "<b>" not in result._repr_html_()


def test_a_multiclass_prediction_follows_the_predicted_class():
    X, y = load_iris(return_X_y=True)
    influence = influence_of(LogisticRegression(max_iter=500), X, y)
    result = influence.explain(X[70])
    assert result.value == pytest.approx(influence.model.predict_proba(X[70:71]).max())
    assert result.rows["target"].iloc[0] == influence.model.predict(X[70:71])[0]


def test_a_bare_torch_module_is_explained_without_refits():
    torch = pytest.importorskip("torch")
    X, y = line()
    source = np.arange(300) % 10
    y[source == 3] += 2
    y[7] += 8
    fitted, module = Ridge(1e-6).fit(X, y), torch.nn.Linear(3, 1).double()
    module.weight.data[0], module.bias.data[0] = torch.tensor(fitted.coef_), fitted.intercept_
    influence = Influence(module, X, y)
    table = influence.groups(source)
    assert table.index[table["unusual"]].tolist() == [3]
    assert not table["refitted"].any()
    assert influence.recheck().index[0] == 7
