"""`poisonguard scan`: audit a table with no Python written."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from poisonguard.cli import options
from poisonguard.cli.terminal import BLOCKED, say
from poisonguard.errors import InputError

if TYPE_CHECKING:
    from poisonguard.cli.inputs.task import Task
    from poisonguard.report import Report
    from poisonguard.tables import Spelling

JSON_FORMAT = 1


def _file(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help)


def scan(
    file: options.File,
    target: options.Target,
    task: options.Task = None,
    model: options.Model = "linear",
    provenance: options.Provenance = None,
    ignore: options.Ignore = None,
    types: options.Types = None,
    trusted: Annotated[Path | None, _file("Rows that are known to be right.")] = None,
    deploy: Annotated[Path | None, _file("Rows from where the model will be used.")] = None,
    schema: Annotated[Path | None, _file("A pandera schema, as YAML or JSON.")] = None,
    threshold: Annotated[
        float | None,
        typer.Option(min=0, metavar="SHIFT", help="Flag every row whose influence exceeds this."),
    ] = None,
    max_removed: Annotated[
        float,
        typer.Option(min=0, max=1, metavar="SHARE", help="The share of rows that may be flagged."),
    ] = 0.2,
    report: Annotated[Path | None, _file("Write the report here, as HTML.")] = None,
    cleaned: Annotated[Path | None, _file("Write the kept rows here, in any table format.")] = None,
    as_json: options.Json = False,
    track: Annotated[bool, typer.Option(help="Log the audit and the model to MLflow.")] = True,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="The MLflow experiment.")
    ] = None,
    log_rows: Annotated[bool, typer.Option(help="Log row values, not only positions.")] = True,
    approved_model: Annotated[
        str | None, typer.Option(metavar="URI", help="Test new rows against this approved model's.")
    ] = None,
    sheet: options.Sheet = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
    header: options.Header = None,
    seed: options.Seed = 0,
    jobs: Annotated[int, typer.Option(help="Parallel refits; -1 for one per core.")] = 1,
) -> None:
    """Audit a table for poisoned rows, and log the audit and the cleaned model to MLflow.

    Exits with 0 if the audit passes, 1 if it is blocked, and 2 for an error.
    """
    from poisonguard.cli.inputs.task import Task
    from poisonguard.tables import Spelling, read_table
    from poisonguard.tables.saving import check_outputs, replacing
    from poisonguard.tables.writing import check_format, write_table

    outputs = [path for path in (cleaned, report) if path]
    check_outputs(outputs, [path for path in (file, trusted, deploy, schema) if path])
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write the report to {report}: its name must end in .html.")
    table = read_table(file, Spelling(sheet, encoding, decimal, dates, delimiter, header))
    if cleaned:
        check_format(table, cleaned)
    problem, checks = Task.of(table, target, task, provenance, ignore, types), None
    if schema:
        from poisonguard.cli.inputs.schemas import read_schema, under_schema

        problem, checks = under_schema(problem, table, read_schema(schema))
    samples = _samples(problem, table.spelling, trusted, deploy)
    if not as_json:
        say(f"{problem}\n")

    from poisonguard.cli.inputs.pipelines import build_model
    from poisonguard.guard import PoisonGuard

    with redirect_stdout(sys.stderr):  # What a user's model prints is no part of the result.
        guard = PoisonGuard(
            build_model(problem, model),
            threshold="auto" if threshold is None else threshold,
            schema=checks,
            max_removed=max_removed,
            track=track,
            log_rows=log_rows,
            approved_model=approved_model,
            n_jobs=jobs,
            random_state=seed,
        )
        logged = _fit(guard, problem, samples, experiment, f"scan {file.name}")
        if cleaned:
            write_table(table, ~guard.flagged_, cleaned)
        if report:
            with replacing(report) as page:
                page.write(guard.report_.to_html().encode(errors="backslashreplace"))
    if as_json:
        typer.echo(json.dumps(result(problem, guard.report_) | logged))
    else:
        say(_summary(guard.report_, logged, outputs))
    if not guard.report_.passed:
        raise typer.Exit(BLOCKED)


def _samples(
    problem: "Task", spelling: "Spelling", trusted: Path | None, deploy: Path | None
) -> dict[str, Any]:
    """The arguments of `fit` that other files supply."""
    from dataclasses import replace

    from poisonguard.tables import read_table

    samples, spelling = {}, replace(spelling, sheet=None, delimiter=None)
    if trusted:
        table = read_table(trusted, spelling)
        samples = {"X_trusted": problem.features_in(table), "y_trusted": problem.answers_in(table)}
    if deploy:
        samples["X_deploy"] = problem.features_in(read_table(deploy, spelling))
    return samples


def _fit(
    guard: Any, problem: "Task", samples: dict[str, Any], experiment: str | None, name: str
) -> dict[str, str | None]:
    """Fit the guard, and say where it was logged."""
    if not guard.track:
        guard.fit(problem.X, problem.y, provenance=problem.provenance, **samples)
        return {"run_id": None, "model_uri": None}

    from poisonguard.tracking.log.model import log_model
    from poisonguard.tracking.store.runs import start_run

    with start_run(experiment, name) as run_id:
        guard.fit(problem.X, problem.y, provenance=problem.provenance, **samples)
        return {"run_id": run_id, "model_uri": log_model(guard, name="model").model_uri}


def result(problem: "Task", report: "Report") -> dict[str, Any]:
    """What `--json` prints."""
    findings = [
        {
            "outcome": finding.outcome,
            "kind": finding.kind,
            "rows": finding.rows.tolist(),
            "shift": finding.shift,
            "reason": str(finding),
        }
        for finding in report.shareable().findings
    ]
    return {
        "format": JSON_FORMAT,
        "passed": report.passed,
        "reasons": report.reasons,
        "rows": report.n_rows,
        "flagged": report.flagged.nonzero()[0].tolist(),
        "held": report.held.nonzero()[0].tolist(),
        "findings": findings,
        "task": problem.task,
        "target": problem.y.name,
        "columns": problem.kinds,
        "left_out": problem.left_out,
    }


def _summary(report: "Report", logged: dict[str, str | None], outputs: list[Path]) -> str:
    lines = [str(report), "", *(f"Wrote {path}" for path in outputs)]
    if uri := logged["model_uri"]:
        from poisonguard.tracking.store.runs import ui_command

        if report.held.any():
            lines.append(f"Review:   poisonguard review {uri}")
        lines.append(f"Register: poisonguard gate {uri} --register NAME")
        lines.append(f"MLflow:   {ui_command()}")
    return "\n".join(lines).rstrip()
