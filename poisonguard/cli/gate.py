"""`poisonguard gate`."""

import json
from typing import Annotated

import typer
from typer import Argument, Option

from poisonguard.cli.options import Json, PolicyFile
from poisonguard.cli.terminal import BLOCKED, say
from poisonguard.errors import GateError, InputError


def gate(
    model_uri: Annotated[
        str,
        Argument(
            metavar="MODEL_URI",
            help="models:/m-ID, models:/NAME/VERSION, models:/NAME@ALIAS or runs:/RUN_ID/NAME.",
        ),
    ],
    register: Annotated[
        str | None, Option(metavar="NAME", help="Register the model under this name if it passes.")
    ] = None,
    alias: Annotated[
        str | None, Option(metavar="A", help="Point this alias at the version if it passes.")
    ] = None,
    policy: PolicyFile = None,
    override: Annotated[
        str | None,
        Option(metavar="REASON", help="Go ahead though blocked. Recorded on the version."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Pass a model only if a passing audit covers it, and register it on request."""
    from poisonguard.tracking.gate import decision as gates
    from poisonguard.tracking.store.runs import connect

    rules = gates.as_policy(policy)
    if override is not None and register is None and alias is None:
        raise InputError("--override is recorded on a version, so it needs --register or --alias.")
    connect()
    decision = gates.check_model(model_uri, rules)
    version, refusal = None, None if decision.passed else str(decision)
    if register is not None or alias is not None:
        try:
            version, refusal = gates.promote(decision, rules, register, alias, override), None
        except GateError as error:
            refusal = str(error)

    if as_json:
        audit = decision.audit
        answer = {
            "passed": decision.passed and refusal is None,
            "reasons": decision.reasons or ([refusal] if refusal else []),
            "overridden": version is not None and not decision.passed,
            "model_uri": model_uri,
            "run_id": audit and audit.run_id,
            "audit": audit and audit.id,
            "name": version and version.name,
            "version": version and str(version.version),
        }
        say(json.dumps(answer))
    else:
        say(refusal or str(decision))
        if version is not None:
            done = f"{version.name} version {version.version}" + f", alias {alias}" * bool(alias)
            say(f"{'Registered' if decision.passed else 'Overridden, and registered'}: {done}.")
    if refusal is not None:
        raise typer.Exit(BLOCKED)
