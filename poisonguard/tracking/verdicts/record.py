"""An experiment's verdicts as they lie in its artifact folder, outside any run.

Every verdict is stored twice: in a file of the journal, which is never rewritten, and in all.zip,
which spares a reader the journal. Either makes up for damage to the other, and writers who race
lose nothing. A tag on the experiment counts the verdicts, so that a loss of both is noticed.
"""

import json
import secrets
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import pandas as pd
from mlflow.entities import Experiment

from poisonguard.tracking.store.audit_format import FORMAT, LaterFormatError, parse
from poisonguard.tracking.store.client import STORE_ERRORS, Store, UnreadableError
from poisonguard.tracking.store.keys import KNOWN_BY, Layout

COUNT_TAG = "poisonguard.verdicts"
EVERYTHING = "all.zip"
STORED_KEYS = ["entry", "layout", *KNOWN_BY]
# In place of a copy's number:
EVERY_COPY = -1  # The verdict covers all rows with this content.
LANDMARK = -2  # A row that it does not cover, by which its table is recognised.
DAMAGE = (*STORE_ERRORS, BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError)


@dataclass(frozen=True)
class Entry:
    """One verdict. It covers the rows that have its keys, and those that meet its `rule`."""

    id: str
    keep: bool
    author: str
    time: str
    run_id: str = ""
    kind: str = ""
    share: float = 0.0
    reason: str = ""
    card: str = ""  # The trace on which it was clicked.
    rule: list[list] = field(default_factory=list)
    withdraws: str = ""  # The id of an earlier verdict. Such an entry covers no rows itself.
    order: int = 0  # How many verdicts came before it. Clocks differ, so times cannot tell.


def _no_keys() -> pd.DataFrame:
    texts = dict.fromkeys(["entry", "layout", "hash"], "str")
    return pd.DataFrame(columns=STORED_KEYS).astype(int).astype(texts)


@dataclass(frozen=True, eq=False)
class Record:
    """Verdicts, oldest first, with their keys. A key names its entry and its layout by id."""

    entries: list[Entry] = field(default_factory=list)
    keys: pd.DataFrame = field(default_factory=_no_keys)
    layouts: dict[str, Layout] = field(default_factory=dict)
    journal: frozenset[str] = frozenset()  # The files that it was gathered from.

    @classmethod
    def union(cls, parts: Iterable["Record"]) -> "Record":
        """Each verdict once, though two readers may have stored the same click."""
        parts, entries, keys = list(parts), {}, [_no_keys()]
        for part in parts:
            seen = [entry.id for entry in part.entries if entry.id in entries]
            keys.append(part.keys[~part.keys["entry"].isin(seen)] if seen else part.keys)
            entries.update({entry.id: entry for entry in part.entries if entry.id not in entries})
        return cls(
            sorted(entries.values(), key=lambda entry: (entry.order, entry.time, entry.id)),
            pd.concat(keys, ignore_index=True),
            {id: layout for part in parts for id, layout in part.layouts.items()},
            frozenset().union(*(part.journal for part in parts)),
        )

    def after(self, earlier: "Record") -> "Record":
        """These verdicts as the successors of the earlier ones."""
        order = len(earlier.entries)
        return replace(self, entries=[replace(entry, order=order) for entry in self.entries])


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def folder(experiment: Experiment, name: str = "verdicts") -> str:
    return f"{experiment.artifact_location.rstrip('/')}/poisonguard/{name}"


def read(store: Store, experiment: Experiment) -> Record:
    """The whole record. Raises UnreadableError if a verdict is in neither of its two places."""
    uri, counted = folder(experiment), experiment.tags.get(COUNT_TAG, "0")
    try:
        names = set(store.sizes(uri))
    except STORE_ERRORS:  # Some stores refuse to list a folder that was never made.
        if COUNT_TAG in experiment.tags:
            raise
        return Record()
    gathered = _intact(store, f"{uri}/{EVERYTHING}") if EVERYTHING in names else Record()
    unread = sorted(names - gathered.journal - {EVERYTHING})
    record = Record.union([gathered, *(_intact(store, f"{uri}/{name}") for name in unread)])
    if not counted.isdecimal() or len(record.entries) < int(counted):
        raise UnreadableError(
            f"Only {len(record.entries):,} of the experiment's {counted} verdicts can be read. "
            f"Restore the folder {uri} from a backup, by copying its files in."
        )
    if record.journal != gathered.journal:
        with suppress(*STORE_ERRORS):  # A reader may not be allowed to write.
            save(store, record, uri, EVERYTHING)
    return record


def append(store: Store, experiment: Experiment, record: Record, new: Record) -> Record:
    """Store new verdicts after those of the record that was just read, and return them all."""
    name = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(6)}.zip"
    new = replace(new.after(record), journal=frozenset([name]))
    record = Record.union([record, new])
    save(store, new, folder(experiment), name)
    save(store, record, folder(experiment), EVERYTHING)
    store.tag_experiment(experiment.experiment_id, COUNT_TAG, str(len(record.entries)))
    return record


def save(store: Store, record: Record, uri: str, name: str) -> None:
    content = {
        "format": FORMAT,
        "entries": [vars(entry) for entry in record.entries],
        "layouts": [asdict(layout) for layout in record.layouts.values()],
        "journal": sorted(record.journal),
    }
    with TemporaryDirectory() as local:
        with ZipFile(Path(local, name), "w") as archive:
            archive.writestr("verdicts.json", json.dumps(content), ZIP_DEFLATED)
            archive.writestr("keys.parquet", record.keys.to_parquet(index=False))
        store.upload(Path(local, name), uri)


def load(store: Store, uri: str) -> Record:
    """One file. The checksums of its format reveal any damage."""
    with store.fetched(uri) as path, ZipFile(path) as archive:
        content = parse(archive.read("verdicts.json"), uri)
        keys = pd.read_parquet(BytesIO(archive.read("keys.parquet")))
    layouts = {layout.id: layout for layout in map(Layout.read, content["layouts"])}
    entries = [Entry(**entry) for entry in content["entries"]]
    return Record(entries, keys, layouts, frozenset(content["journal"]))


def _intact(store: Store, uri: str) -> Record:
    try:
        return load(store, uri)
    except LaterFormatError:
        raise
    except DAMAGE:
        return Record()
