"""`poisonguard status`."""

import json
from typing import Annotated

import typer
from typer import Argument

from poisonguard.cli import options
from poisonguard.cli.terminal import BLOCKED, say
from poisonguard.errors import InputError


def status(
    name: Annotated[str, Argument(metavar="NAME", help="A registered model.")],
    policy: options.PolicyFile = None,
    roll_back: options.RollBack = False,
    as_json: options.Json = False,
) -> None:
    """Show where each version of a registered model stands now.

    Exits with 1 if a version in use is recalled or blocked, else with 0, and 2 for an error. In use
    are those with an alias or a serving stage, or else the newest.
    """
    from poisonguard.tracking.gate.decision import as_policy
    from poisonguard.tracking.incident.standing import RegisteredModel
    from poisonguard.tracking.store.client import Store
    from poisonguard.tracking.store.runs import connect

    rules = as_policy(policy)
    connect()
    model = RegisteredModel(Store(), name, rules)
    if not model.versions:
        raise InputError(f"The registered model {name!r} has no version.")
    recalled = [version for version in model.versions if model.standing(version) == "recalled"]
    moves = model.roll_back(recalled) if roll_back else []
    passed = all(model.standing(each) in ("passed", "overridden") for each in model.in_use())
    lines = [
        {
            "version": str(version.version),
            "aliases": list(version.aliases),
            "stage": None if version.current_stage == "None" else version.current_stage,
            "standing": model.standing(version),
            "reasons": model.decision(version).reasons,
            "caveat": model.decision(version).caveat.strip(),
        }
        for version in reversed(model.versions)
    ]
    if as_json:
        answer = {"name": name, "passed": passed, "versions": lines}
        say(json.dumps(answer | {"moves": list(map(vars, moves))}))
    else:
        for line in [*map(_in_words, lines), *map(str, moves)]:
            say(line)
        say("Passed." if passed else "Blocked: a version in use does not pass.")
    if not passed:
        raise typer.Exit(BLOCKED)


def _in_words(line: dict) -> str:
    uses = [*(f"@{alias}" for alias in line["aliases"]), line["stage"]]
    head = " ".join(filter(None, [f"Version {line['version']}", *uses]))
    return " ".join([f"{head}: {line['standing']}.", *line["reasons"], line["caveat"]]).strip()
