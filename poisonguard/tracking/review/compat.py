"""What the review's pages use of MLflow beyond its documented API. Check it on an upgrade."""

import base64
import json
import re
import secrets
from dataclasses import replace
from typing import Any

from mlflow.entities import Span, TraceInfo, TraceLocation, TraceState
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.tracing import constant
from mlflow.tracing.client import TracingClient
from mlflow.utils import name_utils

from poisonguard.tracking.store.client import Store

LOCATION_TAG = "mlflow.artifactLocation"  # On a trace: where its spans are kept as a file.
NAME_TAG = "mlflow.traceName"


def is_generated(run_name: str) -> bool:
    """Whether MLflow made the name up, so that no program can be looking for it."""
    found = re.fullmatch(r"([a-z]+)-([a-z]+)-\d+", run_name)
    words = (name_utils._GENERATOR_PREDICATES, name_utils._GENERATOR_NOUNS)
    return found is not None and found[1] in words[0] and found[2] in words[1]


def tracing(store: Store) -> TracingClient:
    return TracingClient(store.client.tracking_uri)


def new_trace(
    experiment_id: str, run_id: str, milliseconds: int, texts: tuple[str, str], tags: dict[str, str]
) -> TraceInfo:
    """A trace of the run that shows these two texts, as its request and its response."""
    return TraceInfo(
        trace_id=f"tr-{secrets.token_hex(16)}",
        trace_location=TraceLocation.from_experiment_id(experiment_id),
        request_time=milliseconds,
        state=TraceState.OK,
        request_preview=texts[0],
        response_preview=texts[1],
        execution_duration=0,
        trace_metadata={
            constant.TraceMetadataKey.SOURCE_RUN: run_id,
            constant.TRACE_SCHEMA_VERSION_KEY: str(constant.TRACE_SCHEMA_VERSION),
        },
        tags=tags,
    )


def write_traces(store: Store, experiment_id: str, traces: list[TraceInfo]) -> None:
    """Store the traces directly, since spans can be sampled away or joined to a user's trace.

    The UI shows a card only for a trace with a span, and its answer only if the database has it.
    """
    client, spans = tracing(store), list(map(_span, traces))
    stored = list(map(client.start_trace, traces))
    try:
        client.log_spans(experiment_id, list(map(Span.from_dict, spans)))
    except MlflowException:  # Under gunicorn or waitress, a server has no endpoint for spans.
        for trace, span in zip(stored, spans, strict=True):
            folder = get_artifact_repository(trace.tags[LOCATION_TAG])
            folder.upload_trace_data(json.dumps({"spans": [span]}))


def rewrite_request(store: Store, trace: TraceInfo, text: str) -> None:
    """Starting a trace again replaces its previews, and keeps its tags and assessments."""
    tracing(store).start_trace(replace(trace, request_preview=text, tags={}, assessments=[]))


def _span(trace: TraceInfo) -> dict[str, Any]:
    keys = constant.SpanAttributeKey
    attributes = {
        keys.REQUEST_ID: trace.trace_id,
        keys.SPAN_TYPE: "UNKNOWN",
        keys.INPUTS: trace.tags[NAME_TAG],
        keys.OUTPUTS: trace.response_preview,
    }
    return {
        "trace_id": base64.b64encode(bytes.fromhex(trace.trace_id.removeprefix("tr-"))).decode(),
        "span_id": base64.b64encode(secrets.token_bytes(8)).decode(),
        "parent_span_id": None,
        "name": trace.tags[NAME_TAG],
        "start_time_unix_nano": trace.request_time * 10**6,
        "end_time_unix_nano": trace.request_time * 10**6,
        "status": {"code": "STATUS_CODE_OK"},
        "attributes": {key: json.dumps(value) for key, value in attributes.items()},
    }
