"""MLflow's review queue: one trace for each card, and one assessment for each click."""

import base64
import json
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from mlflow.entities import Run, RunTag, TraceInfo, TraceLocation, TraceState
from mlflow.exceptions import MlflowException
from mlflow.genai import label_schemas, review_queues

from poisonguard.tracking import compat
from poisonguard.tracking.store.client import Store, every

if TYPE_CHECKING:
    from poisonguard.tracking.review.cards import Card

QUESTION = "poisonguard_verdict"
INSTRUCTION = "Keep: the rows are right, train on them. Drop: leave them out of every later fit."
QUEUE_TAG = "poisonguard.queue"  # On a run that has cards.
CARD_TAG = "poisonguard.card"
CARD = re.compile(r"(\w+)/([\w-]+)/(held|flagged)/(\d+)-(\d+)")  # Run, audit, outcome, findings.
KIND_TAG = "mlflow.experimentKind"  # Unset, the UI takes an experiment with traces for a GenAI one.
NAME_TAG = "mlflow.traceName"
UNSUPPORTED = ("ENDPOINT_NOT_FOUND", "NOT_IMPLEMENTED", "FEATURE_DISABLED", "PERMISSION_DENIED")


@dataclass(frozen=True)
class Click:
    """An answer on the findings with this outcome among those numbered `first` to `last`."""

    run_id: str
    audit_id: str
    outcome: str
    first: int
    last: int
    keep: bool
    author: str
    time: str


def enqueue(store: Store, run: Run, audit_id: str, cards: "list[Card]") -> str | None:
    """Put the cards in a new queue and return its id, or None where the store has no queues."""
    experiment_id = run.info.experiment_id
    if not cards or store.client.tracking_uri.startswith("databricks"):
        return None
    try:
        queue = review_queues.create_review_queue(
            f"poisonguard {run.info.run_id[:8]} audit {audit_id}",
            queue_type="custom",
            schema_ids=[_question(experiment_id)],
            experiment_id=experiment_id,
        )
    except NotImplementedError:
        return None
    except MlflowException as error:
        if error.error_code in UNSUPPORTED:
            return None
        raise
    store.client.log_batch(run.info.run_id, tags=[RunTag(QUEUE_TAG, "true")], synchronous=True)
    if KIND_TAG not in store.client.get_experiment(experiment_id).tags:
        with suppress(MlflowException):  # Another fit has just set it.
            store.client.set_experiment_tag(experiment_id, KIND_TAG, "custom_model_development")
    # The queue lists the newest trace first, and starts on the one that was added last.
    now = time.time_ns() // 10**6
    for place, card in reversed(list(enumerate(cards))):
        trace = _trace(run, audit_id, card, now - place)
        compat.write_trace(store.client.tracking_uri, trace, _spans(trace))
        review_queues.add_items_to_review_queue(queue.queue_id, item_ids=[trace.trace_id])
    return queue.queue_id


def clicks(store: Store, experiment_id: str) -> Iterator[Click]:
    """The standing answers on the experiment's cards."""
    client = store.client
    if not client.search_runs([experiment_id], f"tags.`{QUEUE_TAG}` = 'true'", max_results=1):
        return
    query = {"filter_string": f"feedback.{QUESTION} IS NOT NULL", "include_spans": False}
    for trace in every(client.search_traces, locations=[experiment_id], **query):
        card = CARD.fullmatch(trace.info.tags.get(CARD_TAG, ""))
        for answer in trace.info.assessments if card else ():
            is_verdict = answer.name == QUESTION and isinstance(answer.value, bool)
            if card and is_verdict and answer.valid is not False:
                given = datetime.fromtimestamp(answer.last_update_time_ms / 1000, UTC)
                yield Click(
                    card[1],
                    card[2],
                    card[3],
                    int(card[4]),
                    int(card[5]),
                    answer.value,
                    answer.source.source_id,
                    given.isoformat(timespec="microseconds"),
                )


def _question(experiment_id: str) -> str:
    try:
        schema = label_schemas.create_label_schema(
            QUESTION,
            type="feedback",
            input=label_schemas.InputPassFail(positive_label="Keep", negative_label="Drop"),
            instruction=INSTRUCTION,
            experiment_id=experiment_id,
        )
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
        schema = label_schemas.get_label_schema(QUESTION, experiment_id=experiment_id)
    return str(schema.schema_id)


def _trace(run: Run, audit_id: str, card: "Card", milliseconds: int) -> TraceInfo:
    return TraceInfo(
        trace_id=f"tr-{secrets.token_hex(16)}",
        trace_location=TraceLocation.from_experiment_id(run.info.experiment_id),
        request_time=milliseconds,
        state=TraceState.OK,
        request_preview=card.reason,
        response_preview=card.sample,
        execution_duration=0,
        trace_metadata=compat.trace_metadata(run.info.run_id),
        tags={
            CARD_TAG: f"{run.info.run_id}/{audit_id}/{card.outcome}/{card.first}-{card.last}",
            NAME_TAG: f"Finding {card.first}",
        },
    )


def _spans(trace: TraceInfo) -> str:
    """The UI shows a card only for a trace that has a span with inputs and outputs."""
    attributes = compat.span_attributes(trace)
    span = {
        "trace_id": base64.b64encode(bytes.fromhex(trace.trace_id.removeprefix("tr-"))).decode(),
        "span_id": base64.b64encode(secrets.token_bytes(8)).decode(),
        "parent_span_id": None,
        "name": trace.tags[NAME_TAG],
        "start_time_unix_nano": trace.request_time * 10**6,
        "end_time_unix_nano": trace.request_time * 10**6,
        "status": {"code": "STATUS_CODE_OK"},
        "attributes": {key: json.dumps(value) for key, value in attributes.items()},
    }
    return json.dumps({"spans": [span]})
