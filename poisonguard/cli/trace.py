"""`poisonguard trace`."""

import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from poisonguard.cli import options
from poisonguard.cli.terminal import BLOCKED, say

if TYPE_CHECKING:
    from poisonguard.forensics.trace import Cause

SHOWN_PREDICTIONS = 10


def trace(
    model_uri: Annotated[str, Argument(metavar="MODEL_URI", help="The model that got them wrong.")],
    file: options.File,
    target: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The right answers. By default the audit's target."),
    ] = None,
    as_json: options.Json = False,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    header: options.Header = None,
    seed: options.Seed = 0,
) -> None:
    """Find the training rows behind a few wrong predictions, and put them up for review.

    FILE has the rows that the model got wrong, with their right answers. Exits with 0 if no small
    set is to blame, 1 if one is, and 2 for an error.
    """
    from poisonguard.cli.inputs.rows import read_rows
    from poisonguard.tables import Spelling, read_table
    from poisonguard.tracking.incident.tracing import LoggedFit
    from poisonguard.tracking.store.client import Store
    from poisonguard.tracking.store.runs import connect, ui_command

    table = read_table(file, Spelling(sheet, encoding, decimal, dates, delimiter, header))
    connect()
    with redirect_stdout(sys.stderr):  # What a user's model prints is no part of the result.
        fit = LoggedFit.of(Store(), model_uri)
        X_wrong, y_right = read_rows(table, fit.data, target, raw=fit.steps is not None)
        causes, audit = fit.trace(X_wrong, y_right, seed)
    if as_json:
        findings = [_as_dict(cause) for cause in causes]
        answer = {"model_uri": fit.uri, "run_id": audit and audit.run_id, "findings": findings}
        say(json.dumps(answer, default=str))
    elif audit is None:
        say("No small set of training rows is to blame: these look like ordinary mistakes.")
    else:
        for number, cause in enumerate(causes, 1):
            _say_cause(number, cause, y_right.tolist())
        say(f"Review: poisonguard review {audit.run_id} --show 1")
        say(f"Drop:   poisonguard review {audit.run_id} --drop held --reason TEXT")
        say(f"MLflow: {ui_command()}")
    if causes:
        raise typer.Exit(BLOCKED)


def _as_dict(cause: "Cause") -> dict[str, Any]:
    arrays = {name: getattr(cause, name).tolist() for name in ("rows", "before", "after")}
    return arrays | {name: getattr(cause, name) for name in ("where", "reason", "mended", "shift")}


def _say_cause(number: int, cause: "Cause", right: list[Any]) -> None:
    from poisonguard.utils.formatting import plain

    say(f"{number}. {cause.reason}")
    if cause.where:
        say(f"   They share: {plain(cause.where, 400)}")
    answers = zip(cause.before.tolist(), cause.after.tolist(), right, strict=True)
    for before, after, truth in list(answers)[:SHOWN_PREDICTIONS]:
        say(f"   Predicted {plain(before)}, without them {plain(after)}. Right is {plain(truth)}.")
