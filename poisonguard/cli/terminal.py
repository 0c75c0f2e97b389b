"""What a command prints, and the code it exits with."""

import re
import sys

import typer

PASSED, BLOCKED, ERROR = 0, 1, 2

# Control codes other than tab and newline, marks that reorder text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    r"""The text with anything that a terminal would obey spelled out.

    >>> print(printable("\x1b[2Jcleared"))
    \x1b[2Jcleared
    """
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "", err: bool = False) -> None:
    """Print text that may quote the user's data. No markup or escape code in it takes effect."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    typer.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding), err=err)
