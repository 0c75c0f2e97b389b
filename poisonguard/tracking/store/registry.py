"""Registries that are not part of the tracking store: another server, or Unity Catalog."""

from collections.abc import Mapping
from urllib.parse import urlsplit

import mlflow

UNITY_CATALOG = ("databricks-uc", "uc")


def is_unity_catalog() -> bool:
    """It keeps and serves its own copy of a version's files."""
    return mlflow.get_registry_uri().partition(":")[0] in UNITY_CATALOG


def is_apart() -> bool:
    """Whether the registry is a server other than the tracking one, which knows no logged model."""
    registry, tracking = (
        u.rstrip("/") for u in (mlflow.get_registry_uri(), mlflow.get_tracking_uri())
    )
    return urlsplit(registry).scheme in ("http", "https") and registry != tracking


def version_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """The tags under keys that the registry takes. Unity Catalog allows no dots in them."""
    dot = "_" if is_unity_catalog() else "."
    return {
        key.replace(".", dot) if key.startswith("poisonguard.") else key: value
        for key, value in tags.items()
    }
