"""`poisonguard drill`: try each kind of attack on a table."""

import json
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from poisonguard.cli import options
from poisonguard.cli.terminal import BLOCKED, say


def drill(
    file: options.File,
    target: options.Target,
    task: options.Task = None,
    model: options.Model = "linear",
    provenance: options.Provenance = None,
    ignore: options.Ignore = None,
    types: options.Types = None,
    attack: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="An attack to try; by default, all. Repeatable."),
    ] = None,
    approved: Annotated[
        bool,
        typer.Option("--approved", help="Also try each attack on a retraining with approved rows."),
    ] = False,
    share: Annotated[float, typer.Option(help="The share of rows the attacker controls.")] = 0.05,
    max_rows: Annotated[int, typer.Option(help="A larger table is sampled down to this.")] = 10_000,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit with 1 if an attack slips through.")
    ] = False,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    header: options.Header = None,
    seed: options.Seed = 0,
    jobs: Annotated[int, typer.Option(help="Attacks tried at once; -1 for one per core.")] = 1,
    as_json: options.Json = False,
) -> None:
    """Plant each kind of attack in a copy of a table, and report what the guard does about it."""
    from poisonguard.cli.inputs.pipelines import build_model
    from poisonguard.cli.inputs.task import Task
    from poisonguard.drill import run_drill
    from poisonguard.tables import Spelling, read_table

    table = read_table(file, Spelling(sheet, encoding, decimal, dates, delimiter, header))
    problem = Task.of(table, target, task, provenance, ignore, types)
    if not as_json:
        say(f"{problem}\n")
    with redirect_stdout(sys.stderr):  # What a user's model prints is no part of the result.
        result = run_drill(
            build_model(problem, model),
            problem.X,
            problem.y,
            provenance=problem.provenance,
            attacks=attack or None,
            approved=approved,
            share=share,
            max_rows=max_rows,
            n_jobs=jobs,
            random_state=seed,
        )
    say(json.dumps(result.to_dict()) if as_json else str(result))
    if strict and result.attacks("slipped"):
        raise typer.Exit(BLOCKED)
