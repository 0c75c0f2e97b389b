"""The sections of the page that explain the model. `values` says whether cells may be shown."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from poisonguard.data.containers import take
from poisonguard.data.periods import grouped
from poisonguard.explain.groups import groups
from poisonguard.explain.prediction import strongest
from poisonguard.explain.recheck import as_cells, doubts, with_index
from poisonguard.explain.reliance import reliance
from poisonguard.explain.rules import NO_RULE, rules_for
from poisonguard.findings import count_rows
from poisonguard.report import plots, summary
from poisonguard.report.cleaning import Cleaning
from poisonguard.report.html.blocks import Block, Text, grid, picture
from poisonguard.utils.formatting import amount, meaning, number, percent, plain

if TYPE_CHECKING:
    from poisonguard.report.report import Report

MOST_PROVENANCE = 4  # Columns; each costs a plot and up to one fit.
FEWEST_SUSPECTS = 10  # In one group; fewer can gather there by chance.
CONCENTRATED = 3  # Times the rate of the other groups; with ten rows, that is past chance too.
FRESH_FIT_ROWS = 200_000  # Beyond this, a fresh fit for the groups would double the page's time.
MOST_LISTED = 10  # Rows in a list that is read, not searched.
FOLDS, TREES = 3, 30  # Fewer than `Influence.recheck` uses: every logged fit makes a page.


def cleaning(report: "Report", values: bool) -> Iterator[Block]:
    if report.trained_on_flagged:
        yield Text("Nothing: the model was not refitted, so it still holds the flagged rows.")
    if not report.shift:
        return
    evidence = report.evidence
    if evidence is None:
        yield Text(summary.cleaning(report))
        return
    change = Cleaning.of(report)
    labels = ""
    if change.relabelled is not None:
        labels = f" It changed {percent(change.relabelled)} of the kept rows' predicted labels."
    yield Text(summary.cleaning(report) + labels)
    if not values:
        return
    yield picture(plots.before_after, change, "Predictions before and after cleaning", 3)
    at = int(change.shifts.argmax())
    before, after = change.before[at], change.after[at]
    local = evidence.influence.explain(take(evidence.data.X, change.rows[[at]])).local
    pushers = evidence.fitted_rows[strongest(np.sign(before - after) * local, 5)]
    text = (
        f"The largest change seen is in the prediction for row {change.rows[at]}: from "
        f"{number(before)} to {number(after)}."
    )
    if len(pushers):
        text += (
            f" It had been pushed {'up' if before > after else 'down'} hardest by rows "
            f"{', '.join(map(str, pushers))} ({report.flagged[pushers].sum()} of them flagged)."
        )
    yield Text(text)


def distribution(report: "Report", values: bool) -> Iterator[Block]:
    scores = report.influence
    if not scores.any():
        yield Text("No single row moves the predictions: every influence is 0.")
        return
    yield Text(
        f"{meaning(report.output, float(scores.max()))} That is the largest here; "
        f"the median is {number(float(np.median(scores)))}."
    )
    yield picture(plots.distribution, report, "How many rows have each influence")
    if report.threshold is None and report.findings:
        yield Text(
            "The automatic threshold is not one line on this plot. Similar rows hide each other, "
            "so it judges sets as a whole, and it keeps influential rows that the rest agree with.",
            "note",
        )


def provenance(report: "Report", values: bool) -> Iterator[Block]:
    evidence = report.evidence
    if evidence is None or evidence.data.provenance is None:
        return
    columns = evidence.data.provenance.iloc[evidence.fitted_rows]
    yield Text(
        "How hard each group pulled on the predictions before cleaning, beside random groups of "
        "the same size. Shifts are estimates.",
        "note",
    )
    fresh_fits = int(report.n_rows <= FRESH_FIT_ROWS and not evidence.influence.method.by_refits)
    for name in columns.columns[:MOST_PROVENANCE]:
        table = groups(evidence.influence, columns[name], max_refits=0, fresh_fits=fresh_fits)
        codes, labels = grouped(evidence.data.provenance[name])
        suspects = pd.Series(report.flagged | report.held).groupby(codes).agg(["sum", "size"])
        yield Text(plain(name), "heading")
        yield from _groups(report, table, suspects.set_axis(labels), values)
    if columns.shape[1] > MOST_PROVENANCE:
        yield Text(f"Only the first {MOST_PROVENANCE} provenance columns are shown.", "note")


def deployment(report: "Report", values: bool) -> Iterator[Block]:
    if report.evidence is None or report.evidence.X_deploy is None:
        return
    result = reliance(report.evidence.influence, report.evidence.X_deploy)
    yield Text(result.concentration)
    carriers = result.carriers[:MOST_LISTED].drop(columns=["influence", "usual_influence"])
    shares = {"share": "Of the sample's influence", "usual_share": "Usually"}
    carriers = carriers if values else carriers[list(shares)]
    carriers.index = pd.Index(report.evidence.fitted_rows[carriers.index], name="row")
    status = np.select([report.flagged, report.held], ["flagged", "held"], "kept")
    carriers.insert(0, "status", status[carriers.index])
    yield Text(f"The first {len(carriers)} of them, measured before any cleaning:", "note")
    yield grid(carriers.rename(columns=shares).reset_index(), shares=shares.values())
    if values:
        yield Text(result.advice)
    if values and len(result.gaps):
        names = ["Rows where", "Of the training rows", "Of the sample", *shares.values()]
        table = result.gaps.drop(columns="share_of_carriers").set_axis(names, axis=1)
        yield grid(table, shares=names[1:])


def rules(report: "Report", values: bool) -> Iterator[Block]:
    if report.evidence is None or not values:
        return
    fitted = np.isin(np.arange(report.n_rows), report.evidence.fitted_rows, kind="table")
    table = rules_for(report.evidence.data.take(fitted), report.influence[fitted], report.output)
    top, fit = table.iloc[0], f"cross-validated R² = {max(table['cv_r2'].iloc[0], 0):.2f}"
    if top.rule == NO_RULE:
        yield Text(f"No simple rule says which rows have influence ({fit}).")
        return
    yield Text(
        f"{top.rule}: {percent(top.share_of_rows)} of rows, "
        f"{percent(top.share_of_influence)} of influence",
        "rule",
    )
    names = {"rule": "Rule", "share_of_rows": "Of the rows", "share_of_influence": "Of influence"}
    yield grid(table[list(names)].rename(columns=names), shares=list(names.values())[1:])
    yield Text(
        f"The rules are the leaves of a shallow tree that predicts influence ({fit}; 1 would be "
        "perfect). They say where the model is sensitive, not that those rows are wrong.",
        "note",
    )


def doubtful(report: "Report", values: bool) -> Iterator[Block]:
    """The rows outside the findings whose answers the others predict worst."""
    evidence, suspects = report.evidence, report.flagged | report.held
    if evidence is None or suspects[evidence.fitted_rows].all():
        return
    fitted = evidence.fitted_rows
    doubt, predicted = doubts(evidence.influence, suspects[fitted], FOLDS, TREES)
    others = np.flatnonzero(~suspects[fitted])
    at = others[np.argsort(-doubt[others], kind="stable")[:MOST_LISTED]]
    table = pd.DataFrame(index=pd.Index(fitted[at], name="row"))
    if values:
        table = with_index(table, evidence.data)
        table["answer"] = as_cells(evidence.data.y[fitted[at]])
        table["others predict"] = as_cells(predicted[at])
    meanings = (
        "Doubt runs from 0 to 1: how sure models that never saw the row are of another label.",
        "Doubt is a row's distance from what the others predict, in multiples of a typical error.",
    )
    yield Text(
        "No action is needed. All data has answers that are hard to predict; if you check some by "
        f"hand, start with these. {meanings[report.output == 'target']}",
        "note",
    )
    yield grid(table.assign(doubt=doubt[at]).reset_index(), scores=["doubt"], kind="folded")


def about(report: "Report", values: bool) -> Iterator[Block]:
    threshold = "automatic" if report.threshold is None else number(report.threshold)
    facts = {
        "Estimator": report.estimator,
        "Influence measured by": report.engine,
        "Threshold": threshold,
        "Most that may be removed": f"{percent(report.max_removed)} of the rows",
        "Refits to judge and clean": f"{report.refits:,}",
        "Schema": "checked" if report.schema_checked else "none",
        "Trusted rows": f"{report.n_trusted:,}",
        "Approved model": report.approved_model,
        "New since then": None if report.new_rows is None else count_rows(len(report.new_rows)),
        "Data digest": report.digest,
    }
    known = [(name, fact) for name, fact in facts.items() if fact is not None]
    yield grid(pd.DataFrame(known, columns=["Setting", "Value"]), kind="facts")
    if report.verdicts:
        verdicts = [
            ("keep" if v.keep else "drop", len(v.rows), v.author, v.time)
            for v in report.verdicts[:100]
        ]
        yield Text(f"Earlier verdicts applied: {len(report.verdicts):,}", "heading")
        yield grid(pd.DataFrame(verdicts, columns=["Verdict", "Rows", "Author", "Time"]))
    if report.evidence is None:
        yield Text("This report was saved without its rows, so some sections are missing.", "note")
    elif not values:
        yield Text("Row values, group names and rules are left out on request.", "note")


def _groups(
    report: "Report", table: pd.DataFrame, suspects: pd.DataFrame, values: bool
) -> Iterator[Block]:
    """A group is unusual if it pulls hard, or if the findings' rows gather in it."""
    periods = isinstance(table.index, pd.PeriodIndex)
    word, column = "period" if periods else "group", plain(table.index.name)
    if len(table) == 1:
        yield Text(f"Every row is in the same {word}.")
        return
    (total, n_rows), count, size = suspects.sum(), suspects["sum"], suspects["size"]
    gathered = count / size > CONCENTRATED * (total - count) / (n_rows - size)
    gathered &= (count >= FEWEST_SUSPECTS) | ((count > 1) & (2 * count > size))
    table = table.join(suspects.assign(suspects=count, gathered=gathered))
    table = table.assign(pulls=table["unusual"], unusual=table["unusual"] | table["gathered"])
    if not values:
        names = pd.Index([f"{word} {place + 1}" for place in range(len(table))])
        table = table.set_axis(names.where(table.index.notna()).rename(table.index.name))
    unusual = table[table["unusual"]].sort_values(["gathered", "excess"], ascending=False)
    if unusual.empty:
        yield Text(f"None of the {len(table):,} {word}s pulls unusually hard.")
    for name, line in unusual.head(3).iterrows():
        some = f"{line.suspects:,}" if line.suspects else "none"
        found = f"{some} of its {count_rows(line['size'])} flagged or held"
        yield Text(f"{column} = {plain(name)} is unusual, with {found}.", "lead")
        pull = f"pull {line.excess:.1f} times as hard as random ones, and " * bool(line.pulls)
        yield Text(
            f"{plain(name)} is unusual, with {found}. Its rows {pull}shift the predictions by "
            f"about {amount(line.influence, report.output)}."
        )
    if len(unusual) > 3:
        yield Text(f"In all, {len(unusual):,} of the {len(table):,} {word}s are unusual.")
    if periods:
        yield picture(plots.time_curve, table, "The shift without each period")
    else:
        height = 1.2 + 0.22 * min(len(table), plots.MOST_BARS)
        yield picture(plots.sources, table, "The groups that pull hardest", height)
