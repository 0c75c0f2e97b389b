"""The `poisonguard` command. Each subcommand imports what it needs when it runs.

A command exits with 0 for passed, 1 for blocked and 2 for an error.
"""

import atexit
import gc
import os
import warnings
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import Any

import typer

from poisonguard.cli.terminal import BLOCKED, ERROR, say
from poisonguard.errors import GateError, InputError, RefitError

# In the order of --help. Each is the function of that name in the module of that name.
COMMANDS = [
    "demo",
    "scan",
    "check",
    "gate",
    "review",
    "trace",
    "reject",
    "status",
    "verdicts",
    "drill",
]

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def main() -> None:
    """Find poisoned training rows, refit without them, and gate model registration."""
    gc.set_threshold(20_000)  # At the default of 700, collection is a sixth of the start-up time.
    atexit.register(gc.freeze)  # Collecting the libraries' objects at exit would take a quarter.


def _without_traceback(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(**options: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _each_warning_once()
                command(**options)
        except (typer.Exit, typer.Abort, typer.BadParameter):
            raise
        except GateError as refusal:
            say(str(refusal), err=True)
            raise typer.Exit(BLOCKED) from refusal
        except Exception as error:  # Left to Python, a crash would exit with 1 and read as blocked.
            if os.environ.get("POISONGUARD_TRACEBACK"):
                import traceback

                say(traceback.format_exc(), err=True)
            say(f"Error: {_explain(error)}", err=True)
            raise typer.Exit(ERROR) from error

    return run


def _each_warning_once() -> Callable[..., None]:
    warn = cache(lambda text: say(f"Warning: {text}", err=True))
    return lambda message, *_, **__: warn(str(message))


def _explain(error: Exception) -> str:
    if isinstance(error, InputError | RefitError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows or columns, or a larger machine."
    return f"{type(error).__name__}: {error}\nSet POISONGUARD_TRACEBACK=1 to see where it arose."


for _name in COMMANDS:
    _command = getattr(import_module(f"{__name__}.{_name}"), _name)
    app.command(short_help=(_command.__doc__ or "").partition("\n")[0])(
        _without_traceback(_command)
    )
