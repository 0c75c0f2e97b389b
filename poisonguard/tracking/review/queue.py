"""MLflow's review queue: one trace for each card, and one assessment for each click."""

import re
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import pandas as pd
from mlflow.entities import Run, RunTag, TraceInfo
from mlflow.exceptions import MlflowException

from poisonguard.findings import count_rows
from poisonguard.tracking.compat import traces_in
from poisonguard.tracking.log.run_page import minute, name_of, report_link
from poisonguard.tracking.review import compat
from poisonguard.tracking.review.cards import PREVIEW_CHARACTERS, Card
from poisonguard.tracking.review.markdown import escaped
from poisonguard.tracking.store.audit_format import Audit
from poisonguard.tracking.store.client import Store, every
from poisonguard.utils.formatting import plain

if TYPE_CHECKING:
    from poisonguard.tracking.verdicts.record import Entry

QUESTION = "poisonguard_verdict"
INSTRUCTION = "Keep: the rows are right, train on them. Drop: leave them out of every later fit."
QUEUE_TAG = "poisonguard.queue"  # On a run that has cards, "true". On a card, its queue's id.
CARD_TAG = "poisonguard.card"
CARD = re.compile(r"(\w+)/([\w-]+)/(held|flagged)/(\d+)-(\d+)")  # Run, audit, outcome, findings.
ANSWER = re.compile(r"(?m)^\*\*(Answer|Partly answered|No answer)\b.*$")  # A line of a card.
KIND_TAG = "mlflow.experimentKind"  # Unset, the UI takes an experiment with traces for a GenAI one.
UNSUPPORTED = ("ENDPOINT_NOT_FOUND", "NOT_IMPLEMENTED", "FEATURE_DISABLED", "PERMISSION_DENIED")
ANONYMOUS = "default"  # What a UI without sign-in calls everyone.
STAYS_ANSWERED = (
    "these rows have a verdict, which only another verdict ends. To change it, choose the other "
    "answer and press Save changes."
)


def enqueue(store: Store, run: Run, audit_id: str, cards: list[Card]) -> str | None:
    """Put the cards in a new queue and return its id, or None where the store has no queues."""
    experiment_id, run_id = run.info.experiment_id, run.info.run_id
    if not cards or store.client.tracking_uri.startswith("databricks"):
        return None
    if (queue_id := _new_queue(run, audit_id)) is None:
        return None
    store.client.log_batch(run_id, tags=[RunTag(QUEUE_TAG, "true")], synchronous=True)
    if KIND_TAG not in store.client.get_experiment(experiment_id).tags:
        store.tag_experiment(experiment_id, KIND_TAG, "custom_model_development")

    now, traces = time.time_ns() // 10**6, []
    link = f"[Read every row, or answer only some]({report_link(run, audit_id)})"
    for place, card in enumerate(cards):
        texts = "\n\n".join([card.title, _no_answer(card.blocks), card.reason, link]), card.sample
        tags = {
            CARD_TAG: f"{run_id}/{audit_id}/{card.outcome}/{card.first}-{card.last}",
            QUEUE_TAG: queue_id,
            compat.NAME_TAG: card.title,
        }
        traces.append(compat.new_trace(experiment_id, run_id, now - place, texts, tags))
    compat.write_traces(store, experiment_id, traces)
    # The queue lists the newest trace first, and starts on the one that was added last.
    for card, trace in zip(cards[::-1], traces[::-1], strict=True):
        _queues().add_items_to_review_queue(queue_id, item_ids=[trace.trace_id])
        if not card.blocks:
            _complete(queue_id, trace.trace_id, "poisonguard")
    return queue_id


def show_answers(audit: Audit, answered: pd.DataFrame, verdicts: "list[Entry]") -> None:
    """Write the standing answer on each of the audit's cards, and open or close it to match.

    `answered` has the `row` and the `verdict`, as a position in `verdicts`, of each answered row.
    """
    rows = audit.findings.merge(answered, on="row", how="left")
    untouched = rows["verdict"].isna().all() and not any(entry.withdraws for entry in verdicts)
    if untouched or _queues() is None:
        return
    statuses: dict[str, str] = {}
    for card, (outcome, first, last) in _cards(audit):
        own = rows[rows["finding"].between(int(first), int(last)) & (rows["outcome"] == outcome)]
        counts = own["verdict"].value_counts().sort_index()
        was, blocks = _state(card), bool(own["in_model"].any())
        if counts.empty and was == "No answer":
            continue
        given = [(verdicts[int(number)], count) for number, count in counts.items()]
        line = _answer(given, len(own)) if given else _no_answer(blocks)
        if (text := _with_answer(card.request_preview or "", line)) != card.request_preview:
            compat.rewrite_request(audit.store, card, text)
        _clear_overruled(audit.store, card, {entry.keep for entry, _ in given}, verdicts)
        queue_id = card.tags.get(QUEUE_TAG) or _queue_of_format_1(audit)
        if counts.sum() == len(own):
            statuses = statuses or _statuses(queue_id)
            if statuses.get(card.trace_id, "complete") != "complete":
                _complete(queue_id, card.trace_id, given[-1][0].author)
        elif blocks and was == "Answer":
            _queues().set_review_queue_item_status(
                queue_id, item_id=card.trace_id, status="pending"
            )


def is_answered(store: Store, trace_id: str) -> bool:
    """Whether the trace is a card on which every row has a verdict."""
    card = compat.tracing(store).get_trace_info(trace_id)
    return CARD_TAG in card.tags and _state(card) == "Answer"


def click_id(click: Any) -> str:
    """The id of the verdict that an assessment on a card gives."""
    return f"{click.assessment_id}-{click.last_update_time_ms}-{getattr(click, 'value', None)}"


def _cards(audit: Audit) -> list[tuple[TraceInfo, tuple[str, ...]]]:
    query = traces_in(audit.run.info.experiment_id) | {"include_spans": False}
    traces = every(audit.store.client.search_traces, run_id=audit.run_id, **query)
    about = ((each.info, CARD.fullmatch(each.info.tags.get(CARD_TAG, ""))) for each in traces)
    return [(card, match.groups()[2:]) for card, match in about if match and match[2] == audit.id]


def _state(card: TraceInfo) -> str:
    line = ANSWER.search(card.request_preview or "")
    return "No answer" if line is None else line[1]


def _no_answer(blocks: bool) -> str:
    return f"**No answer** as of {minute()}." if blocks else "**No answer is needed.**"


def _answer(given: "list[tuple[Entry, int]]", size: int) -> str:
    kept = sum(count for entry, count in given if entry.keep)
    dropped = sum(count for _, count in given) - kept
    last = given[-1][0]
    who = "in the UI" if last.author == ANONYMOUS else f"by {escaped(plain(last.author, 30))}"
    when = f"given {who}, {minute(last.time)}"
    if size in (kept, dropped):
        return f"**Answer: {'Keep' if kept else 'Drop'}**, {when}."
    state = "Answer" if kept + dropped == size else "Partly answered"
    return f"**{state}: {kept:,} kept and {dropped:,} dropped** of {count_rows(size)}, last {when}."


def _with_answer(text: str, line: str) -> str:
    if (old := ANSWER.search(text)) is None:  # A card of format 1.
        return f"{line}\n\n{text}"[:PREVIEW_CHARACTERS]
    return text.replace(old[0], line, 1)


def _clear_overruled(
    store: Store, card: TraceInfo, standing: set[bool], verdicts: "list[Entry]"
) -> None:
    """The buttons show a reviewer's own last click, so one that is recorded and overruled goes."""
    recorded = {entry.id.partition("/")[0] for entry in verdicts if entry.card == card.trace_id}
    click: Any
    for click in card.assessments:
        if click.valid is not False and click_id(click) in recorded and standing != {click.value}:
            with _unless("PERMISSION_DENIED", "RESOURCE_DOES_NOT_EXIST"):
                compat.tracing(store).delete_assessment(card.trace_id, click.assessment_id)


@cache
def _queues() -> Any:
    """MLflow's module for queues, which is slow to load and dates from 3.14."""
    try:
        from mlflow.genai import review_queues
    except ImportError:
        return None
    return review_queues


@cache
def _say_no_queue(cause: str) -> None:
    warnings.warn(
        f"No review queue was made, because {cause}. The audit is logged all the same: read its "
        "report in MLflow, and give verdicts with `poisonguard review`.",
        stacklevel=2,
    )


def _new_queue(run: Run, audit_id: str) -> str | None:
    if _queues() is None:
        _say_no_queue("MLflow has had queues only since 3.14")
        return None
    experiment_id = run.info.experiment_id
    name = f"poisonguard {plain(name_of(run), 100)}, {minute()}"
    try:
        settings: dict[str, Any] = {"queue_type": "custom", "experiment_id": experiment_id}
        settings["schema_ids"] = [_question(experiment_id)]
        with _unless("RESOURCE_ALREADY_EXISTS"):
            return str(_queues().create_review_queue(name, **settings).queue_id)
        return str(_queues().create_review_queue(f"{name}, {audit_id}", **settings).queue_id)
    except NotImplementedError:  # A file store.
        return None
    except MlflowException as error:
        if error.error_code not in UNSUPPORTED:
            raise
        refused = error.error_code == "PERMISSION_DENIED"
        _say_no_queue("you may not make one here" if refused else "this MLflow server has none")
        return None


def _question(experiment_id: str) -> str:
    """Creating it takes more rights than reading it, and another fit may be creating it too."""
    from mlflow.genai import label_schemas

    with _unless("RESOURCE_DOES_NOT_EXIST", "PERMISSION_DENIED"):
        return str(label_schemas.get_label_schema(QUESTION, experiment_id=experiment_id).schema_id)
    with _unless("RESOURCE_ALREADY_EXISTS"):
        label_schemas.create_label_schema(
            QUESTION,
            type="feedback",
            input=label_schemas.InputPassFail(positive_label="Keep", negative_label="Drop"),
            instruction=INSTRUCTION,
            experiment_id=experiment_id,
        )
    return str(label_schemas.get_label_schema(QUESTION, experiment_id=experiment_id).schema_id)


@contextmanager
def _unless(*codes: str) -> Iterator[None]:
    """Go on after an MLflow error with one of these codes."""
    try:
        yield
    except MlflowException as error:
        if error.error_code not in codes:
            raise


def _queue_of_format_1(audit: Audit) -> str:
    name = f"poisonguard {audit.run_id[:8]} audit {audit.id}"
    experiment_id = audit.run.info.experiment_id
    return str(_queues().get_review_queue(name=name, experiment_id=experiment_id).queue_id)


def _statuses(queue_id: str) -> dict[str, str]:
    items = every(_queues().list_review_queue_items, queue_id=queue_id)
    return {item.item_id: str(item.status) for item in items}


def _complete(queue_id: str, trace_id: str, author: str) -> None:
    _queues().set_review_queue_item_status(
        queue_id, item_id=trace_id, status="complete", completed_by=author[:250] or "unknown"
    )
