"""The test against approved rows, on real data.

python benchmarks/approved.py honest|replay|wide [--shared FOLDER] [--batches 500] [--seed 0]

honest  false alarms on batches that are drawn like the approved rows, and on drifted ones
replay  the bike sharing table month by month, as it is and with one bad month
wide    flips and triggers in sparse text and in embeddings
"""

import argparse
import json
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from poisonguard.check import check_batch
from poisonguard.cli.inputs.pipelines import build_model
from poisonguard.cli.inputs.task import Task
from poisonguard.tables import Spelling, read_table

SIZES = [(100, 20), (500, 500), (600, 30), (2000, 100), (3000, 1000), (400, 2000)]  # Approved, new.
FIRST_MONTHS, BAD_MONTH = 3, "2012-06"


def problems(shared):
    folder = shared / "data" / "tables"
    for entry in json.loads((folder / "manifest.json").read_text()):
        task = "regression" if entry["task"] == "regression" else "classification"
        provenance = [name for name in (entry["group"], entry["time"]) if name]
        table = read_table(folder / entry["file"], Spelling())
        yield entry["name"], Task.of(table, entry["target"], task, provenance)


def checked(model, X, y, old, new, provenance=None):
    approved = {"X_approved": X.iloc[old], "y_approved": y.iloc[old]}
    source = None if provenance is None else provenance.iloc[new]
    return check_batch(model, X.iloc[new], y.iloc[new], provenance=source, **approved)


def honest(options):
    """A drifted batch favours the upper part of one column, as the square of its rank."""
    rng, tables = np.random.default_rng(options.seed), list(problems(options.shared))
    for drifted, count in ((False, options.batches), (True, options.batches // 2)):
        alarms = Counter()
        for (name, problem), sizes in islice(zip(cycle(tables), cycle(SIZES)), count):
            X, numbers = problem.X, problem.X.select_dtypes("number")
            n_old, n_new = (np.array(sizes) * min(1, len(X) / 2 / sum(sizes))).astype(int)
            old, rest = np.split(rng.permutation(len(X)), [n_old])
            chance = np.ones(len(rest))
            if drifted and numbers.shape[1]:
                column = numbers.iloc[rest, rng.integers(numbers.shape[1])]
                chance = column.rank(pct=True).fillna(0.5).to_numpy() ** 2
            new = rng.choice(rest, n_new, replace=False, p=chance / chance.sum())
            report = checked(build_model(problem), X, problem.y, old, new, problem.provenance)
            alarms["any"] += not report.passed
            alarms["flagged"] += bool(report.flagged.any())
            for finding in report.findings:
                print(f"  {name}, {n_old} + {n_new}: {finding.outcome}. {finding}", flush=True)
        low, high = binomtest(alarms["any"], count).proportion_ci()
        print(
            f"{'Drifted' if drifted else 'Honest'}: {alarms['any']} of {count} rejected "
            f"(95% interval {low:.1%} to {high:.1%}), {alarms['flagged']} with rows flagged."
        )


def replay(options):
    """Each month is checked against all the earlier ones, as if every question got a Keep."""
    table = pd.read_parquet(options.shared / "data" / "tables" / "bike_sharing_hourly.parquet")
    months, y = table.pop("dteday").dt.strftime("%Y-%m"), table.pop("cnt")
    model, rng = HistGradientBoostingRegressor(), np.random.default_rng(options.seed)

    def month(name, answers, wrong=None):
        new = np.flatnonzero(months == name)
        report = checked(model, table, answers, np.flatnonzero(months < name), new)
        found = [
            f"{f.outcome} {len(f.rows)} ({f.kind})"
            + ("" if wrong is None else f", {np.isin(new[f.rows], wrong).sum()} of them wrong")
            for f in report.findings
        ]
        return f"{len(new)} rows: {'; '.join(found) or 'accepted'}"

    for name in months.unique()[FIRST_MONTHS:]:
        print(name, month(name, y), flush=True)
    bad = np.flatnonzero(months == BAD_MONTH)
    faults = {
        "answers shuffled": (bad, rng.permutation(y[bad])),
        "answers halved": (bad, y[bad] // 2),
        "a tenth of the answers replaced by 900": (bad[::10], 900),
    }
    for fault, (rows, answers) in faults.items():
        spoiled = y.copy()
        spoiled.iloc[rows] = np.asarray(answers)
        print(f"{BAD_MONTH} with {fault}:", month(BAD_MONTH, spoiled, rows))


def wide(options):
    """A quarter of the honest rows are new, and so is the poison: 2% of all rows."""
    rng = np.random.default_rng(options.seed)
    for name, model, X, y, stamped in _wide_tables(options.shared, rng):
        new, size = rng.random(len(y)) < 0.25, len(y) // 50
        flipped = rng.choice(len(y), size, replace=False)
        wanted = rng.choice(y)
        others = [rng.choice(y[y != label]) for label in y[flipped]]
        cases = {"nothing": (X[:0], y[:0]), "flips": (X[flipped], others)}
        for trigger, (rows, labels) in stamped.items():
            cases[trigger] = rows[labels != wanted][:size], np.full(size, wanted)
        for case, (X_bad, y_bad) in cases.items():
            old = ~new
            old[flipped] = False
            honest_new = new & ~np.isin(np.arange(len(y)), flipped)
            batch = np.concatenate([X_bad, X[honest_new]]), np.r_[y_bad, y[honest_new]]
            report = check_batch(model, *batch, X_approved=X[old], y_approved=y[old])
            bad = np.arange(len(batch[1])) < len(y_bad)
            print(
                f"{name}, {case}: of {bad.sum()} planted rows, {report.flagged[bad].sum()} flagged "
                f"and {report.held[bad].sum()} held; of {np.sum(~bad)} honest ones, "
                f"{report.flagged[~bad].sum()} and {report.held[~bad].sum()}",
                flush=True,
            )


def _wide_tables(shared, rng):
    comments = pd.read_parquet(shared / "data" / "tables" / "youtube_spam.parquet")
    comments = comments.sample(frac=1, random_state=rng)
    texts, y = comments["CONTENT"].to_numpy(object), comments["CLASS"].to_numpy()
    model = make_pipeline(TfidfVectorizer(), LogisticRegression())
    stamped = {"three words": (texts[1600:] + " amber lantern quince", y[1600:])}
    yield "youtube_spam", model, texts[:1600], y[:1600], stamped
    for path in sorted((shared / "data" / "embeddings").glob("*.npz")):
        data = np.load(path)
        triggers = [name for name in data.files if name not in ("X", "y", "spare_y")]
        stamped = {name: (data[name].astype(float), data["spare_y"]) for name in triggers}
        rows = rng.permutation(len(data["y"]))[:4000]
        yield (
            path.stem,
            LogisticRegression(),
            data["X"][rows].astype(float),
            data["y"][rows],
            stamped,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["honest", "replay", "wide"])
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    parser.add_argument("--batches", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    globals()[arguments.study](arguments)
