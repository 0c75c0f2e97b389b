"""The review inside the server: a click is in the record before its request returns."""

import logging
from contextlib import suppress
from dataclasses import dataclass

import flask

from poisonguard.errors import GateError, InputError
from poisonguard.report.policy import Policy
from poisonguard.tracking.plugin import compat
from poisonguard.tracking.plugin.hooks import store
from poisonguard.tracking.review import queue
from poisonguard.tracking.review.status import show_status
from poisonguard.tracking.review.verdicts import verdict_log
from poisonguard.tracking.store.client import STORE_ERRORS

PENDING = ("PENDING", 1)  # A card's status, by its name and by its number.
NEWEST_QUEUES = 30  # An older one is joined on opening it, and takes answers after a reload.

logger = logging.getLogger("mlflow.poisonguard")


@dataclass(frozen=True)
class Review:
    policy: Policy
    authenticated: bool

    def check(self) -> None:
        endpoint = flask.request.endpoint
        if endpoint in compat.CLICK_ENDPOINTS:
            flask.after_this_request(self._record_click)
        elif endpoint == compat.SET_CARD_STATUS and compat.field("status") in PENDING:
            if queue.is_answered(store(), compat.field("item_id")):
                raise GateError(queue.STAYS_ANSWERED)
        elif endpoint in (compat.DELETE_TRACES, compat.DELETE_RUN):
            _collect_before_deleting()

    def _record_click(self, response: flask.Response) -> flask.Response:
        if response.status_code != 200:
            return response
        answer = response.get_json(force=True)["assessment"]
        if answer.get("assessment_name") != queue.QUESTION:
            return response
        user = compat.signed_in() if self.authenticated else None
        try:
            experiment_id = compat.tracking().get_trace_info(answer["trace_id"]).experiment_id
            log = verdict_log(
                store(), experiment_id, {answer["assessment_id"]: user} if user else {}
            )
            show_status(store(), experiment_id, log, policy=self.policy)
        except STORE_ERRORS as error:  # The card still holds the click, for the next reader.
            logger.warning("A verdict could not be recorded yet: %s", error)
        return response


def let_reviewer_in() -> None:
    """Make someone who may edit the experiment a member of the queues that they look at.

    MLflow takes answers only from a queue's members, and a training job cannot know who will
    review. This runs before MLflow's own check, which it leaves to decide.
    """
    if flask.request.endpoint not in compat.QUEUE_ENDPOINTS or not (user := compat.signed_in()):
        return
    with suppress(*STORE_ERRORS, InputError):
        tracking = compat.tracking()
        if flask.request.endpoint == compat.LIST_QUEUES:  # The UI reads the members off the list.
            experiment_id = str(compat.field("experiment_id"))
            queues = tracking.list_review_queues(experiment_id, max_results=NEWEST_QUEUES)
        else:
            queues = [tracking.get_review_queue(str(compat.field("queue_id")))]
        for each in queues:
            is_new = each.name.startswith("poisonguard ") and user.strip().lower() not in each.users
            if is_new and compat.may_review(each, user):
                users = [*each.users, user][-compat.MOST_REVIEWERS :]
                tracking.update_review_queue(each.queue_id, users=users)


def _collect_before_deleting() -> None:
    """Answers from before the plugin was installed may be only in what is about to go."""
    with suppress(*STORE_ERRORS, InputError):
        if flask.request.endpoint == compat.DELETE_TRACES:
            verdict_log(store(), str(compat.field("experiment_id")))
            return
        run = store().client.get_run(str(compat.field("run_id")))
        if any(key.startswith("poisonguard.") for key in run.data.tags):
            verdict_log(store(), run.info.experiment_id)
