"""The installed releases, for tests of settings that the oldest supported ones lack."""

from importlib.metadata import version


def release(package):
    return tuple(map(int, version(package).split(".")[:2]))


SKLEARN, MLFLOW = release("scikit-learn"), release("mlflow")
HAS_QUEUES = MLFLOW >= (3, 14)
