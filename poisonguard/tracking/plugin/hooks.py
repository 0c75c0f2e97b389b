"""What the plugin's hooks share: the server's store, and refusals that a client shows at once."""

from collections.abc import Callable
from functools import cache, wraps

import flask

from poisonguard.errors import GateError, InputError
from poisonguard.tracking.plugin import compat
from poisonguard.tracking.store.client import STORE_ERRORS, Store
from poisonguard.tracking.store.registry import server_store


@cache
def store() -> Store:
    return server_store(compat.open_stores())


def refusing(check: Callable[[], None]) -> Callable[[], flask.Response | None]:
    """The check as a hook that runs before a request, and stops it by raising."""

    @wraps(check)
    def hook() -> flask.Response | None:
        try:
            if flask.request.method != "OPTIONS":
                check()
        except GateError as refusal:
            return _error(403, "PERMISSION_DENIED", str(refusal))
        except InputError as error:
            return _error(400, "INVALID_PARAMETER_VALUE", str(error))
        except STORE_ERRORS as error:  # Never a 5xx, which clients would retry for minutes.
            if getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST":
                return _error(404, "RESOURCE_DOES_NOT_EXIST", str(error))
            return _error(403, "PERMISSION_DENIED", f"Blocked: the gate could not decide. {error}")
        return None

    return hook


def _error(status: int, code: str, message: str) -> flask.Response:
    return flask.make_response(flask.jsonify(error_code=code, message=message), status)
