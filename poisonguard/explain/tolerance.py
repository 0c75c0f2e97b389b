"""A copy of the user's estimator that can predict the rows it was not fitted on."""

from typing import Any

from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from poisonguard.fitting import seeded


def tolerant(estimator: Any) -> Any:
    """A seeded copy whose encoders accept a category that went with the rows left out."""
    copy = seeded(estimator, 0)
    for part in copy.get_params().values():
        if isinstance(part, OneHotEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="infrequent_if_exist")
        elif isinstance(part, OrdinalEncoder) and part.handle_unknown == "error":
            part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return copy


def refittable(model: Any) -> bool:
    """False for the stand-in of a bare torch module, which does not say how it was trained."""
    return type(model).__module__ != "poisonguard.influence.torch_modules"
