"""`poisonguard reject`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from poisonguard.cli import options
from poisonguard.cli.terminal import BLOCKED, say
from poisonguard.errors import InputError


def reject(
    reason: options.Reason,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="The rows, with their answers in training.")
    ] = None,
    ids: Annotated[
        list[str] | None, Option("--id", metavar="ID", help="A row's id. Repeatable.")
    ] = None,
    where: Annotated[
        str | None, Option(metavar="RULE", help='Such as "supplier == acme and day >= 2024-03-01".')
    ] = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="FILE's answers. By default the audit's target.")
    ] = None,
    experiment: options.Experiment = None,
    roll_back: options.RollBack = False,
    as_json: options.Json = False,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    header: options.Header = None,
) -> None:
    """Record a Drop on any rows, and recall the versions that were trained on them.

    Exits with 1 if such a version still has an alias or a stage, else with 0, and 2 for an error.
    """
    from poisonguard.tracking.incident import reject as rejecting
    from poisonguard.tracking.store.client import Store
    from poisonguard.tracking.store.runs import connect

    if sum(given is not None for given in (file, ids or None, where)) != 1:
        raise InputError("Pick the rows in one way: by FILE, by --id, or by --where.")
    connect()
    X = y = None
    if file is not None:
        from poisonguard.cli.inputs.rows import read_rows
        from poisonguard.tables import Spelling, read_table

        table = read_table(file, Spelling(sheet, encoding, decimal, dates, delimiter, header))
        store = Store()
        audits = rejecting.recent_audits(store, rejecting.experiment_named(store, experiment))
        like = next(filter(None, (audit.dataset() for audit in audits)), None)
        X, y = read_rows(table, like, target)
    result = rejecting.reject(
        X,
        y,
        row_ids=ids or None,
        where=where,
        reason=reason,
        experiment=experiment,
        roll_back=roll_back,
    )
    if as_json:
        listed = {
            "versions": result.versions.to_dict("records"),
            "moves": list(map(vars, result.moves)),
        }
        say(json.dumps(vars(result) | listed))
    else:
        say(str(result))
    if result.in_use:
        raise typer.Exit(BLOCKED)
