"""A hash of a fitted model's state that survives saving, loading and predicting.

Hashing a pickle would not do: its bytes depend on which objects happen to be shared, on the
padding inside a tree's nodes, and on counters that `predict` moves.
"""

import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from pickle import PicklingError
from tempfile import TemporaryDirectory
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from poisonguard.estimators.boosters import LIBRARIES
from poisonguard.estimators.structure import comes_from, library
from poisonguard.tracking.gate.holdout import layers
from poisonguard.tracking.guarded import steps

if TYPE_CHECKING:
    from poisonguard.tracking.gate.attestation import Basis

# Set by saving or by predicting: a version stamp, a text vectoriser's cache, torch's mode.
VOLATILE = frozenset({"_sklearn_version", "_stop_words_id", "training"})
# Objects that give their own state: neighbour trees, LightGBM, XGBoost.
STATE_METHODS = ("get_arrays", "model_to_string", "save_raw")
CATBOOST_NOTES = ("class_params", "binclass_probability_threshold")  # Predictions use these.
SCALARS = (type(None), bool, int, float, complex, str)
NUMPY_SCALARS = (np.number, np.bool, np.str_)


def fingerprint(model: Any) -> str:
    """A SHA-256 of all that the model predicts with, whether or not a guard still wraps it.

    >>> from sklearn.linear_model import Ridge
    >>> first, second = Ridge().fit([[0], [1]], [0, 1]), Ridge().fit([[0], [1]], [0, 1])
    >>> fingerprint(first) == fingerprint(second)
    True
    >>> fingerprint(first) == fingerprint(second.fit([[0], [1]], [0, 2]))
    False
    """
    return hashlib.sha256(_Walk().encode(steps(model))).hexdigest()


def native_fingerprint(model: Any) -> str | None:
    """A SHA-256 of a booster's trees, which is all that its library's own file format keeps.

    None for any other model, and for a booster with steps before it.
    """
    *earlier, last = steps(model)
    if earlier or library(last) not in LIBRARIES:
        return None
    if library(last) == "lightgbm":
        state = getattr(last, "booster_", last).model_to_string().partition("end of trees")[0]
    elif library(last) == "xgboost":
        state = _xgboost_state(last)
    else:
        state = _catboost_state(last)
    return hashlib.sha256(_Walk().encode(["native", state])).hexdigest()


def marks(model: Any, native: bool = False) -> dict[str, "Basis"]:
    """Each fingerprint by which an audit may cover the model, with the grounds that it gives.

    `native` is for a model that was read from its library's own format.
    """
    found: dict[str, Basis] = {}
    for depth, layer in enumerate(layers(model)):
        found.setdefault(fingerprint(layer), "holdout" if depth else "verified")
    mark = native_fingerprint(model) if native else None
    return found if mark is None else found | {mark: "verified"}


def packages(model: Any) -> set[str]:
    """The top-level modules of the classes and functions in the model."""
    walk = _Walk()
    walk.encode(model)
    return {name.partition(".")[0] for name in walk.modules} - sys.stdlib_module_names


@dataclass
class _Walk:
    modules: set[str] = field(default_factory=set)
    ancestors: set[int] = field(default_factory=set)

    def encode(self, value: Any) -> bytes:
        """A scalar's text, or the hash of an object's parts."""
        value = value.item() if isinstance(value, NUMPY_SCALARS) else value
        if type(value) in SCALARS or isinstance(value, np.inexact):  # Long doubles stay numpy's.
            return ascii(value).encode() + b","
        if id(value) in self.ancestors:
            return b"cycle,"
        self.ancestors.add(id(value))
        total = hashlib.sha256()
        for part in self._parts(value):
            total.update(part)
        self.ancestors.remove(id(value))
        return b"#" + total.digest()

    def _parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, bytes | bytearray):
            yield value
        elif isinstance(value, np.ndarray):
            yield from self._array(np.asarray(value))
        elif isinstance(value, Mapping):
            yield from sorted(self.encode(key) + self.encode(item) for key, item in value.items())
        elif isinstance(value, set | frozenset):
            yield from sorted(map(self.encode, value))
        elif isinstance(value, list | tuple):
            yield from map(self.encode, value)
        elif isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType | np.ufunc):
            yield from map(self.encode, self._named(value))
        else:
            yield from map(self.encode, (type(value), _state(value)))

    def _array(self, array: np.ndarray) -> Iterator[Any]:
        yield self.encode(array.shape)
        if array.dtype.names:
            yield from (self.encode(array[name]) for name in array.dtype.names)
        elif array.dtype.hasobject:
            yield from map(self.encode, array.flat)
        else:
            yield array.dtype.str.encode()
            yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data

    def _named(self, value: Any) -> list[Any]:
        """A class or function is its name, and also its code where no import can find it."""
        module = getattr(value, "__module__", None) or "builtins"
        name = getattr(value, "__qualname__", value.__name__)
        self.modules.add(module)
        if isinstance(value, FunctionType) and (module == "__main__" or "<" in name):
            return [name, value.__code__, value.__defaults__, _closure(value)]
        return [module.partition(".")[0], name]


def _state(value: Any) -> Any:
    if sparse.issparse(value):
        matrix = sparse.csr_array(value, copy=True)
        matrix.sum_duplicates()
        return matrix.shape, matrix.data, matrix.indices.astype(int), matrix.indptr.astype(int)
    if isinstance(value, pd.DataFrame | pd.Series):
        return value.to_numpy(), value.axes
    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return np.asarray(value)
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # Any draw moves it, and skops does not bring all of it back.
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if comes_from(value, ("catboost",)) and hasattr(value, "is_fitted") and value.is_fitted():
        return _catboost_state(value)
    if isinstance(value, BaseEstimator):
        return _lasting(vars(value))
    if hasattr(type(value), "detach") and hasattr(value, "cpu"):
        return value.detach().cpu().double().numpy()
    for method in STATE_METHODS:
        if hasattr(type(value), method):
            return getattr(value, method)()
    try:
        recipe = value.__reduce_ex__(4)
    except (TypeError, ValueError, RuntimeError, PicklingError):
        return None  # A lock, a file or a pointer, which no saved model has either.
    if isinstance(recipe, str):
        return recipe
    return [list(part) if isinstance(part, Iterator) else _lasting(part) for part in recipe[1:]]


def _xgboost_state(model: Any) -> Any:
    booster = (model.get_booster() if hasattr(model, "get_booster") else model).copy()
    booster.set_attr(scikit_learn=None)  # A note that saving adds.
    missing = getattr(model, "missing", None)  # No file keeps it, and it changes predictions.
    return booster.save_raw(), np.nan if missing is None else float(missing)


def _catboost_state(model: Any) -> Any:
    """Its file, less the notes on its training, whose order and wording change on loading."""
    bare = model.copy()
    notes = bare.get_metadata()
    used = {name: notes.get(name, None) for name in CATBOOST_NOTES}
    loss = bare.get_all_params().get("loss_function")
    for name in list(notes.keys()):
        del notes[name]
    with TemporaryDirectory() as folder:
        bare.save_model(path := f"{folder}/model")
        return Path(path).read_bytes(), used, loss


def _closure(function: FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable was never set.
            contents.append(cell.cell_contents)
    return contents


def _lasting(state: Any) -> Any:
    if not isinstance(state, dict):
        return state
    return {name: value for name, value in state.items() if name not in VOLATILE}
