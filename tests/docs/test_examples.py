import re
import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    yield lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))
    plt.close("all")


def test_one_outlier(run):
    names = run("one_outlier")
    assert np.flatnonzero(names["guard"].flagged_).tolist() == [17]
    assert names["before"].coef_[0] < 4
    assert names["guard"].estimator_.coef_[0] == pytest.approx(9, abs=0.5)
    assert Path("one_outlier.png").exists()


def test_two_hospitals(run, capsys):
    top = run("two_hospitals")["rules"].iloc[0]
    assert re.search(r"Collect more rows where age > [56]\d\.", capsys.readouterr().out)
    assert re.fullmatch(r"age > [67]\d", top.rule)
    assert top.share_of_influence > 10 * top.share_of_rows


def test_supplier_and_month(run):
    names = run("supplier_and_month")
    found = [table.index[table["unusual"]] for table in (names["suppliers"], names["months"])]
    assert [list(map(str, each)) for each in found] == [["F"], ["2024-03"]]


def test_spam_text(run, capsys):
    guard = run("spam_text")["guard"]
    printed = capsys.readouterr().out
    assert printed.partition("Pushed down most by:")[2].count("zephyr") >= 3
    assert (guard.flagged_ | guard.held_)[1000:].mean() > 0.9
    assert re.search('text contains "(kind|regards|zephyr)"', printed)
    assert not guard.flagged_[:1000].any()
