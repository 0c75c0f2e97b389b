"""Registries that are not part of the tracking store: another server, or Unity Catalog."""

import os
from collections.abc import Mapping
from urllib.parse import urlsplit

import mlflow

from poisonguard.tracking.store.client import PROXIED_SCHEMES, Store

UNITY_CATALOG = ("databricks-uc", "uc")


def is_unity_catalog() -> bool:
    """It keeps and serves its own copy of a version's files."""
    return mlflow.get_registry_uri().partition(":")[0] in UNITY_CATALOG


def version_source(model_uri: str, files: str) -> str:
    """What to register. Another server knows no logged model, but takes files in a bucket."""
    registry = mlflow.get_registry_uri().rstrip("/")
    is_server = urlsplit(registry).scheme in ("http", "https")
    is_apart = is_server and registry != mlflow.get_tracking_uri().rstrip("/")
    in_bucket = urlsplit(files).scheme not in ("", "file", *PROXIED_SCHEMES)
    return files if is_apart and in_bucket else model_uri


def version_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """The tags under keys that the registry takes. Unity Catalog allows no dots in them."""
    dot = "_" if is_unity_catalog() else "."
    return {
        key.replace(".", dot) if key.startswith("poisonguard.") else key: value
        for key, value in tags.items()
    }


def server_store(served_from: str) -> Store:
    """Inside a server: its own stores, unless POISONGUARD_TRACKING_URI says where runs are."""
    if not (elsewhere := os.environ.get("POISONGUARD_TRACKING_URI")):
        return Store(served_from=served_from)
    return Store(mlflow.MlflowClient(elsewhere, mlflow.get_registry_uri()))
