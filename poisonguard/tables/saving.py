"""Writing a file whole or not at all, and never over an input."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from poisonguard.errors import InputError


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    places = [path.resolve() for path in outputs]
    for path, place in zip(outputs, places, strict=True):
        for source in inputs:
            if place.exists() and source.exists() and place.samefile(source):
                raise InputError(f"Writing {path} would overwrite {source}. Choose another name.")
        if places.count(place) > 1:
            raise InputError(f"Two outputs would be written to {path}. Give each its own name.")
        if place.exists() and not place.is_file():
            raise InputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
        if not place.parent.is_dir() or not os.access(place.parent, os.W_OK):
            raise InputError(f"Cannot write {path}: {place.parent} is no folder open to writing.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the path's place only once it is complete."""
    place = path.resolve()
    draft = place.with_name(f".poisonguard-{uuid4().hex}")
    try:
        with draft.open("xb") as file:
            if place.exists():
                shutil.copymode(place, draft)
            yield file
        draft.replace(place)
    except OSError as error:
        raise InputError(f"Cannot write {path}. {error.strerror or error}.") from error
    finally:
        draft.unlink(missing_ok=True)
