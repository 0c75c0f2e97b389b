"""`poisonguard check`: accept or reject a file of incoming rows."""

import json
import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poisonguard.cli import options
from poisonguard.cli.terminal import BLOCKED, say
from poisonguard.errors import InputError

if TYPE_CHECKING:
    from poisonguard.cli.inputs.task import Task


def check(
    file: options.File,
    approved_model: Annotated[
        str | None, typer.Option(metavar="URI", help="Test against this approved model's rows.")
    ] = None,
    approved: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Test against these approved rows.")
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column to predict; by default, the model's."),
    ] = None,
    task: options.Task = None,
    model: options.Model = "linear",
    provenance: options.Provenance = None,
    ignore: options.Ignore = None,
    types: options.Types = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report here, as HTML.")
    ] = None,
    accepted: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the rows that are in no finding here."),
    ] = None,
    as_json: options.Json = False,
    track: Annotated[bool, typer.Option(help="Log the report to MLflow.")] = True,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="The MLflow experiment.")
    ] = None,
    log_rows: Annotated[bool, typer.Option(help="Log row values, not only positions.")] = True,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    header: options.Header = None,
    seed: options.Seed = 0,
) -> None:
    """Test incoming rows against approved ones, before any training.

    Exits with 0 if the rows are accepted, 1 if any is flagged or held, and 2 for an error.
    """
    if (approved is None) == (approved_model is None):
        raise InputError("Pass either --approved-model URI or --approved FILE.")
    import pandas as pd

    from poisonguard.check import check_batch
    from poisonguard.cli.inputs.pipelines import build_model
    from poisonguard.cli.inputs.task import Task, _find_all
    from poisonguard.cli.scan import result
    from poisonguard.tables import Spelling, read_column, read_table
    from poisonguard.tables.saving import check_outputs, replacing
    from poisonguard.tables.writing import check_format, write_table

    outputs = [path for path in (accepted, report) if path]
    check_outputs(outputs, [path for path in (file, approved) if path])
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report to {report}: its name must end in .html.")
    table = read_table(file, Spelling(sheet, encoding, decimal, dates, delimiter, header))
    if accepted:
        check_format(table, accepted)

    sources = {name: read_column(table, name) for name in _find_all(table, provenance)}
    # The approved rows say what each column holds: a few new rows could mislead.
    if approved_model is not None:
        known, against = _stored_task(approved_model, target), {"approved_model": approved_model}
    elif target is None or approved is None:
        raise InputError("With --approved, name the column to predict: --target COLUMN.")
    else:
        old = read_table(approved, replace(table.spelling, sheet=None, delimiter=None))
        unseen = [name for name in sources if name in old.names]
        known = Task.of(old, target, task, None, [*(ignore or ()), *unseen], types)
        against = {"X_approved": known.X, "y_approved": known.y}
    batch = replace(
        known,
        X=known.features_in(table),
        y=known.answers_in(table),
        provenance=pd.DataFrame(sources) if sources else None,
    )

    with redirect_stdout(sys.stderr), ExitStack() as stack:
        run_id = None
        if track:
            from poisonguard.tracking.store.runs import start_run

            run_id = stack.enter_context(start_run(experiment, f"check {file.name}"))
        given: dict[str, Any] = against | {"track": track, "log_rows": log_rows}
        found = check_batch(
            build_model(known, model),
            batch.X,
            batch.y,
            provenance=batch.provenance,
            random_state=seed,
            **given,
        )
        if accepted:
            write_table(table, ~(found.flagged | found.held), accepted)
        if report:
            with replacing(report) as page:
                page.write(found.to_html().encode(errors="backslashreplace"))
    if as_json:
        typer.echo(json.dumps(result(batch, found.shareable()) | {"run_id": run_id}))
    else:
        lines = [str(found), *(f"Wrote {path}" for path in outputs)]
        if run_id and not found.passed:
            lines.append(f"Review: poisonguard review {run_id}")
        say("\n".join(lines))
    if not found.passed:
        raise typer.Exit(BLOCKED)


def _stored_task(model_uri: str, target: str | None) -> "Task":
    """The approved model's rows as a task, with no need to load the model."""
    from poisonguard.cli.inputs.task import Task
    from poisonguard.data.columns import column_kind
    from poisonguard.tracking.review.approved import approved_audit
    from poisonguard.tracking.store.runs import connect

    connect()
    audit = approved_audit(model_uri)
    data = None if audit.summary["transformed"] else audit.dataset()
    if data is None or data.is_sparse or data.y.ndim > 1:
        raise InputError(
            f"The rows of {model_uri} were not logged as a table with one target. "
            "Pass them with --approved FILE, or call poisonguard.check_batch."
        )
    kinds = {name: column_kind(values) for name, values in data.features.items()}
    numbers = {name: "number" for name, kind in kinds.items() if kind == "boolean"}
    task = "regression" if audit.summary["output"] == "target" else "classification"
    y = data.targets.iloc[:, 0].rename(target or data.target_names[0])
    return Task(data.features, y, None, task, {**kinds, **numbers}, {}, {})
