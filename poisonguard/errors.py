"""The errors that callers catch. Each message names the cause and the next step."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The data, a file or a setting cannot be used as given."""


class RefitError(RuntimeError):
    """The estimator fitted on all the rows, but failed once some were removed."""


class GateError(Exception):
    """No passing audit covers the model. The message gives each reason, with its next step.

    Examples
    --------
    >>> try:
    ...     raise GateError("Blocked: review the 12 rows held.")
    ... except GateError as refusal:
    ...     print(refusal)
    Blocked: review the 12 rows held.
    """


def unknown(what: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest suggested.

    >>> print(unknown("column", "incom", ["age", "income"]))
    There is no column 'incom'. Did you mean 'income'?
    """
    names = [str(each) for each in known]
    nearest = get_close_matches(str(name), names, n=1)
    choices = ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "")
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {choices}."
    return InputError(f"There is no {what} {name!r}. {hint}")
