"""`poisonguard review`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from poisonguard.cli.options import Json, Reason
from poisonguard.cli.terminal import say

if TYPE_CHECKING:
    import pandas as pd

    from poisonguard.tracking.store.audit_format import Audit

SHOWN_COLUMNS = 8


def _numbers(help: str) -> Any:
    return Option(metavar="NUMBERS", help=help)


def review(
    target: Annotated[str, Argument(metavar="RUN_OR_MODEL", help="A run's id or a model's URI.")],
    keep: Annotated[
        list[str] | None, _numbers("Keep these findings: 2, or 1,4-6, or held for all that wait.")
    ] = None,
    drop: Annotated[list[str] | None, _numbers("Drop these findings.")] = None,
    keep_row: Annotated[list[str] | None, _numbers("Keep the rows at these positions.")] = None,
    drop_row: Annotated[list[str] | None, _numbers("Drop the rows at these positions.")] = None,
    show: Annotated[list[str] | None, _numbers("List the rows of these findings.")] = None,
    audit: Annotated[
        str | None, Option(metavar="ID", help="One of the run's audits. By default the newest.")
    ] = None,
    author: Annotated[
        str | None, Option(metavar="NAME", help="Who gives the verdicts. By default your login.")
    ] = None,
    reason: Reason = "",
    limit: Annotated[int, Option(min=1, metavar="N", help="The most lines to list.")] = 30,
    as_json: Json = False,
) -> None:
    """List an audit's findings, and record Keep or Drop verdicts on them or on single rows."""
    import numpy as np

    from poisonguard.findings import count_rows
    from poisonguard.report.policy import Policy
    from poisonguard.tracking.gate.decision import current_user
    from poisonguard.tracking.incident.reject import Rejection
    from poisonguard.tracking.review import commands as reviews
    from poisonguard.tracking.review.status import show_status
    from poisonguard.tracking.review.verdicts import record_verdict, tally, verdict_log
    from poisonguard.tracking.store.client import Store
    from poisonguard.tracking.store.runs import connect
    from poisonguard.tracking.verdicts.recall import Recall

    connect()
    store = Store()
    found = reviews.find_audit(store, target, audit)
    answers = verdict_log(store, found.run.info.experiment_id)
    rows = reviews.standing(found, answers)
    total = found.summary["rows"]
    kept, dropped = (
        np.union1d(
            reviews.chosen(rows, "finding", sets or []),
            reviews.chosen(rows, "row", ones or [], total),
        )
        for sets, ones in ((keep, keep_row), (drop, drop_row))
    )
    shown = reviews.chosen(rows, "finding", show or [])
    reviews.check_verdicts(rows, kept, dropped)
    who, recall = author or current_user(), Recall()
    if len(dropped):
        recall = record_verdict(found, dropped, False, who, reason)
    if len(kept):
        record_verdict(found, kept, True, who, reason)
    recalled = Rejection.of(store, recall)
    for problem in recall.problems:
        say(f"Warning: {problem}", err=True)
    if len(kept) or len(dropped):
        answers = verdict_log(store, found.run.info.experiment_id)
        rows = reviews.standing(found, answers)

    show_status(store, found.run.info.experiment_id, answers, found)
    reasons = Policy().objections(tally(found, answers))
    findings = reviews.by_finding(rows)
    if as_json:
        say(
            json.dumps(
                _as_dict(found, reasons, findings, rows)
                | {"versions": recalled.versions.to_dict("records")}
            )
        )
        return
    say(f"Audit {found.id} in run {found.run_id}: {count_rows(total)}.")
    if show:
        _list_rows(found, rows[rows["row"].isin(shown)], limit)
    else:
        _list_findings(findings, limit)
    if recall.found:
        say("\n".join(recalled.recall_lines()))
    say(f"Blocked. {' '.join(reasons)}" if reasons else "Passed.")


def _as_dict(
    audit: "Audit", reasons: list[str], findings: "pd.DataFrame", rows: "pd.DataFrame"
) -> dict[str, Any]:
    import numpy as np

    parts = np.split(rows["row"].to_numpy(), findings["rows"].cumsum().to_numpy())
    lines = findings.astype(object).where(findings.notna(), None).to_dict("records")
    listed = [line | {"positions": part.tolist()} for line, part in zip(lines, parts, strict=False)]
    head = {"run_id": audit.run_id, "audit": audit.id, "passed": not reasons, "reasons": reasons}
    return head | {"findings": listed}


def _list_findings(findings: "pd.DataFrame", limit: int) -> None:
    from poisonguard.findings import count_rows
    from poisonguard.utils.formatting import number, plain

    waiting_first = findings.sort_values("waiting", key=lambda count: count == 0, kind="stable")
    for line in waiting_first.head(limit).to_dict("records"):
        shift = f", shift {number(line['shift'])}" if line["shift"] >= 0 else ""
        states = [
            f"{line[state]:,} {state}" for state in ("waiting", "kept", "dropped") if line[state]
        ]
        state = f" ({', '.join(states)})" if states else ""
        size = f"{line['outcome'].capitalize()}: {count_rows(line['rows'])}"
        say(f"{line['finding']:>4}. {size}{shift}{state}")
        say("      " + plain(": ".join(filter(None, (line["where"], line["reason"]))), 400))
    _say_rest(len(findings), limit)


def _list_rows(audit: "Audit", rows: "pd.DataFrame", limit: int) -> None:
    from poisonguard.tracking.review.commands import values_of
    from poisonguard.utils.formatting import plain

    listed = rows.head(limit)
    values = values_of(audit, listed["row"].tolist(), SHOWN_COLUMNS)
    for line in listed.to_dict("records"):
        verdict = (
            f"{line['verdict']} by {plain(line['author'])}" if line["verdict"] else "no verdict"
        )
        cells = [
            f"{plain(name)} = {plain(cell)}" for name, cell in values.get(line["row"], {}).items()
        ]
        head = f"  row {line['row']} (finding {line['finding']}, {verdict})"
        say(f"{head}  {', '.join(cells)}".rstrip())
    _say_rest(len(rows), limit)


def _say_rest(total: int, limit: int) -> None:
    if total > limit:
        say(f"  ... and {total - limit:,} more. Raise --limit, or use --json.")
