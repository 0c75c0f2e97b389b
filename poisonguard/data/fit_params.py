"""The keywords of a `fit`, held so that those with one entry per row follow the rows."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from poisonguard.data.containers import indexable, n_rows, take

# Names of values that describe other rows, columns or classes, whatever their length happens to be.
EVALUATION = re.compile(r"eval_.*|.*_eval_set")
NOT_BY_ROW = re.compile(r".*(_val|_init|features?|feature_.*)|callbacks|classes|init_model")
# Starting raw scores, and the order in which each library flattens those of several classes.
OFFSETS = {"init_score": "F", "base_margin": "C", "baseline": "C"}


@dataclass(frozen=True, eq=False)
class _ByRow:
    values: Any


@dataclass(frozen=True)
class _Own:
    """The X or y of the fit itself. Boosters tell their training set from others by identity."""

    name: str


@dataclass(frozen=True, eq=False)
class FitParams:
    """Keywords for the estimator's `fit`.

    >>> params = FitParams.of({"groups": [7, 8, 9], "verbose": False}, X=[[0], [1], [2]], y=None)
    >>> params.take(np.array([0, 2])).given([[0], [2]], None)
    {'groups': [7, 9], 'verbose': False}
    """

    values: Mapping[str, Any] = field(default_factory=dict)
    for_search: frozenset[str] = frozenset()  # Those that a search uses up, such as `groups`.
    rounds: int | None = None  # Where a booster stopped early, on rows that are not at hand.

    @classmethod
    def of(cls, given: Mapping[str, Any], X: Any, y: Any) -> "FitParams":
        """Mark what has one entry per row of X, down to the evaluation sets that are X itself."""
        sets = {name: each for name, each in given.items() if _is_evaluation(name, each)}
        own = {place for each in sets.values() for place, one in enumerate(each) if _has(one, X)}
        values = {name: _marked(name, value, n_rows(X)) for name, value in given.items()}
        for name, each in sets.items():
            # CatBoost also takes a bare (X, y) in place of a list of them.
            places = range(2) if name.endswith("eval_set") and _has(each, X) else own
            values[name] = type(each)(
                _mapped(one, lambda part: _of_own_set(part, X, y)) if place in places else one
                for place, one in enumerate(each)
            )
        return cls(values)

    def take(self, rows: np.ndarray) -> "FitParams":
        """For the rows at these positions, or under this mask."""
        return self._with(lambda v: _ByRow(take(v.values, rows)) if isinstance(v, _ByRow) else v)

    def given(self, X: Any, y: Any) -> dict[str, Any]:
        """The keywords as the estimator gets them in a fit on X and y."""

        def plain(value: Any) -> Any:
            if isinstance(value, _Own):
                return X if value.name == "X" else y
            return value.values if isinstance(value, _ByRow) else value

        return dict(self._with(plain).values)

    def named(self, pattern: str) -> Any:
        """The value whose name, less any step prefix, matches the pattern. None if none does."""
        given = self.given(None, None).items()
        found = (value for name, value in given if re.fullmatch(pattern, bare(name)))
        return next((value for value in found if value is not None), None)

    def _with(self, change: Callable[[Any], Any]) -> "FitParams":
        values = {name: change(value) for name, value in self.values.items()}
        for name, each in self.values.items():
            if _is_evaluation(name, each):
                values[name] = type(each)(_mapped(one, change) for one in each)
        return replace(self, values=values)


def bare(name: str) -> str:
    """A parameter's name without the steps that lead to it."""
    return name.rpartition("__")[2]


def _marked(name: str, value: Any, rows: int) -> Any:
    name = bare(name)
    if EVALUATION.fullmatch(name) or NOT_BY_ROW.fullmatch(name) or not _is_array(value):
        return value
    if name in OFFSETS and np.ndim(value) == 1 and len(value) > rows and len(value) % rows == 0:
        value = np.asarray(value).reshape(rows, -1, order=OFFSETS[name])  # type: ignore
    return _ByRow(indexable(value)) if n_rows(value) == rows else value


def _of_own_set(part: Any, X: Any, y: Any) -> Any:
    if part is X or part is y:
        return _Own("X" if part is X else "y")
    return _ByRow(part) if _is_array(part) and n_rows(part) == n_rows(X) else part


def _is_array(value: Any) -> bool:
    return isinstance(value, list | range) or bool(getattr(value, "shape", ()))


def _is_evaluation(name: str, value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(EVALUATION.fullmatch(bare(name)))


def _has(evaluation_set: Any, X: Any) -> bool:
    parts = evaluation_set if isinstance(evaluation_set, tuple) else (evaluation_set,)
    return any(part is X for part in parts)


def _mapped(evaluation_set: Any, change: Callable[[Any], Any]) -> Any:
    """Change one entry of an evaluation keyword: an (X, y) pair, or a single value."""
    is_pair = isinstance(evaluation_set, tuple)
    return tuple(map(change, evaluation_set)) if is_pair else change(evaluation_set)
