"""A progress bar for long work, and the one way that a loop runs in parallel."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from joblib import Parallel, delayed
from sklearn import config_context, get_config

T = TypeVar("T")

PATIENCE = 2.0  # Seconds of work after which a person starts to wonder whether anything happens.


def track(
    items: Iterable[T], description: str, total: int, verbose: bool | None = None
) -> Iterator[T]:
    """Yield the items under a progress bar.

    `verbose=None` shows it once the work has proved long, and only on a terminal or in a
    notebook. True always shows it, and False never does.
    """
    remaining, done, start = iter(items), 0, time.monotonic()
    if not verbose:
        for item in remaining:
            yield item
            done += 1
            if verbose is None and done < total and time.monotonic() - start > PATIENCE:
                break
        else:
            return
    with _bar(bool(verbose)) as bar:
        task = bar.add_task(description, total=total, completed=done)
        for item in remaining:
            yield item
            bar.advance(task)


def parallel(
    function: Callable[[Any], T],
    items: Sequence[Any],
    description: str,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> list[T]:
    """`[function(item) for item in items]`, through joblib and under a progress bar.

    >>> parallel(abs, [-1, 2], "Measuring")
    [1, 2]
    """
    try:
        runner = Parallel(n_jobs=n_jobs, return_as="generator")
    except ValueError:  # The chosen backend can only return all its results at once.
        runner = Parallel(n_jobs=n_jobs)
    config = get_config()
    # Passed as arguments, arrays would be kept on one Dask worker only, and lost with it.
    results = runner(delayed(partial(_configured, function, item, config))() for item in items)
    return list(track(results, description, len(items), verbose))


def _configured(function: Callable[[Any], T], item: Any, config: dict[str, Any]) -> T:
    """Workers do not inherit scikit-learn's settings, such as metadata routing."""
    with config_context(**config):
        return function(item)


def _bar(always: bool) -> Any:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=not always,
        redirect_stdout=False,
        disable=not (always or console.is_terminal or console.is_jupyter),
    )
