"""`poisonguard verdicts`."""

import json
from typing import Annotated, Any

from typer import Option

from poisonguard.cli import options
from poisonguard.cli.terminal import say


def verdicts(
    experiment: options.Experiment = None,
    withdraw: Annotated[
        int | None, Option(metavar="NUMBER", help="End this verdict. It stays in the history.")
    ] = None,
    reason: options.Reason = "",
    as_json: options.Json = False,
) -> None:
    """List an experiment's verdicts, with who gave each and when, or withdraw one."""
    from poisonguard.tracking.gate.decision import current_user
    from poisonguard.tracking.incident.reject import experiment_named
    from poisonguard.tracking.review.verdicts import verdict_log, withdraw_verdict
    from poisonguard.tracking.store.client import Store
    from poisonguard.tracking.store.runs import connect

    connect()
    store = Store()
    experiment_id = experiment_named(store, experiment).experiment_id
    if withdraw is not None:
        withdraw_verdict(store, experiment_id, withdraw, current_user(), reason)
    history = verdict_log(store, experiment_id).history()
    if as_json:
        say(json.dumps({"verdicts": history}))
    else:
        say("\n".join(map(_in_words, history)) or "The experiment has no verdicts.")


def _in_words(line: dict[str, Any]) -> str:
    from poisonguard.findings import count_rows
    from poisonguard.utils.formatting import plain

    if line["withdraws"]:
        what = f"withdrew verdict {line['withdraws']}"
    else:
        rule = f" and any with {plain(line['rule'], 200)}" if line["rule"] else ""
        what = f"{'kept' if line['keep'] else 'dropped'} {count_rows(line['rows'])}{rule}"
    who = f"{line['time'][:16].replace('T', ' ')} UTC  {plain(line['author'])}"
    return f"{line['number']:>4}. {who} {what}. {plain(line['reason'], 200)}".rstrip()
