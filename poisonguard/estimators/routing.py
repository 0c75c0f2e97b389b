"""Which keyword carries what to the estimator, with scikit-learn's metadata routing on or off."""

from dataclasses import replace
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
)

from poisonguard.data.dataset import Dataset
from poisonguard.errors import InputError
from poisonguard.estimators.structure import SINGLE, final, pipelines, wrapper_kind

PASSED_ON = ("fit", "predict", "predict_proba", "predict_log_proba", "decision_function")


def weight_parameter(estimator: Any) -> str:
    """The `fit` keyword that carries row weights to the model, through Pipelines and searches."""
    if _is_routing():
        return "sample_weight"
    steps = (each.steps[-1][0] for each in pipelines(estimator, (*SINGLE, "meta")))
    return "__".join([*steps, "sample_weight"])


def routed(estimator: Any, data: Dataset) -> Dataset:
    """The data, with the model's weights as `sample_weight` under whichever name they came."""
    values, weights = dict(data.fit_params.values), data.sample_weight
    given = data.fit_params.given(data.X, data.y)
    alias = _requests(estimator).get("sample_weight")
    for name in values.keys() & {weight_parameter(estimator), alias}:
        if weights is not None:
            raise InputError(f"Pass the weights once: as sample_weight, or as {name}.")
        weights = Dataset.of(data.X, data.y, given[name]).sample_weight
        del values[name]
    params = replace(data.fit_params, values=values, for_search=_for_search(estimator, set(values)))
    return replace(data, sample_weight=weights, fit_params=params)


def keywords(estimator: Any, data: Dataset) -> dict[str, Any]:
    """All that `estimator.fit` gets beside X and y."""
    params = data.fit_params.given(data.X, data.y)
    if wrapper_kind(estimator) != "search":  # Such as the best model of one, refitted alone.
        params = {name: v for name, v in params.items() if name not in data.fit_params.for_search}
    own = {alias: name for name, alias in _requests(estimator).items() if isinstance(alias, str)}
    params = {own.get(name, name): value for name, value in params.items()}
    if data.sample_weight is not None:
        params[weight_parameter(estimator)] = data.sample_weight
    return params


def router(guard: Any) -> MetadataRouter:
    """A guard asks for its own arguments, and for whatever its estimator asks for."""
    mapping = MethodMapping()
    for method in PASSED_ON:
        mapping.add(caller=method, callee=method)
    own = MetadataRouter(owner=type(guard).__name__).add_self_request(guard)
    return own.add(estimator=_asking_for_weights(guard.estimator), method_mapping=mapping)


def _asking_for_weights(estimator: Any) -> Any:
    """The estimator's routing. The guard hands it the weights, so it need not ask for them."""
    routing = get_routing_for_object(estimator)
    if (
        isinstance(routing, MetadataRequest)
        and routing.fit.requests.get("sample_weight", 0) is None
    ):
        routing.fit.add_request(param="sample_weight", alias=True)
    return routing


def _for_search(estimator: Any, names: set[str]) -> frozenset[str]:
    if wrapper_kind(estimator) != "search":
        return frozenset()
    if not _is_routing():
        return frozenset({"groups"})
    inner = get_routing_for_object(final(estimator, ("search",)))
    return frozenset(names - inner.consumes("fit", names))


def _requests(estimator: Any) -> dict[str, Any]:
    """What a plain estimator asks for in `fit`. A Pipeline or search resolves aliases itself."""
    routing = get_routing_for_object(estimator) if _is_routing() else None
    return routing.fit.requests if isinstance(routing, MetadataRequest) else {}


def _is_routing() -> bool:
    return bool(get_config()["enable_metadata_routing"])
