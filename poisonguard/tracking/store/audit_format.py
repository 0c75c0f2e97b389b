"""An audit as it lies in a run: a folder of files, and a tag that says the folder is complete.

The tag holds the hash of audit.json, and audit.json the hash of every other file. The tag is set
last, so logging that stops part way leaves nothing that counts as an audit.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.entities import Run
from mlflow.exceptions import MlflowException
from scipy import sparse

from poisonguard.data.dataset import Dataset
from poisonguard.tracking.store.client import Store, UnreadableError, sha256
from poisonguard.tracking.store.keys import Layout, keys_of

# Of audit.json and the files beside it, of the verdict record and of attestations. Format 1 hashed
# rows exactly, and kept verdicts in their runs.
FORMAT = 2
AUDIT_TAG = "poisonguard.audit."


class LaterFormatError(UnreadableError):
    """Something was stored by a later release."""


def audit_ids(run: Run) -> list[str]:
    """The run's complete audits, newest first. An id is a count and a random part."""
    ids = [key.removeprefix(AUDIT_TAG) for key in run.data.tags if key.startswith(AUDIT_TAG)]
    return sorted(ids, key=lambda id: (len(id), id), reverse=True)


def folder_of(audit_id: str) -> str:
    return f"poisonguard/audit-{audit_id}"


def parse(text: str | bytes, what: str) -> dict[str, Any]:
    """A stored JSON object in a format that this release knows."""
    try:
        content = json.loads(text)
        version = content["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise UnreadableError(f"{what} is damaged.") from error
    if version not in range(1, FORMAT + 1):
        raise LaterFormatError(f"{what} has format {version!r}. Upgrade poisonguard to read it.")
    return content


@dataclass(frozen=True, eq=False)
class Audit:
    """A logged audit. Its files are read when first asked for, and checked against their hashes."""

    store: Store
    run: Run
    id: str

    @property
    def run_id(self) -> str:
        return self.run.info.run_id

    @property
    def folder(self) -> str:
        """Its path among the run's artifacts."""
        return folder_of(self.id)

    @property
    def uri(self) -> str:
        return f"{self.run.info.artifact_uri}/{self.folder}"

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The content of audit.json."""
        return self.document("audit.json", self.run.data.tags.get(AUDIT_TAG + self.id, ""))

    @cached_property
    def findings(self) -> pd.DataFrame:
        """One line for each row of each finding."""
        return self._keyed("findings.parquet")

    @cached_property
    def rows(self) -> pd.DataFrame:
        """One line for each training row, with its hash."""
        return self._keyed("rows.parquet")

    def knowing(self, summary: dict[str, Any], rows: Any, findings: Any) -> "Audit":
        """The audit itself, told what its files hold by whoever has just written them."""
        vars(self).update(summary=summary, rows=rows, findings=findings)
        return self

    @property
    def layout(self) -> Layout:
        """What the hashes in `rows` and `findings` cover."""
        stored = self.summary.get("layout")
        return Layout("exact") if stored is None else Layout.read(stored)

    def keys(self, layout: Layout) -> pd.DataFrame | None:
        """The rows' keys in any layout, or None if that needs values that the audit lacks."""
        if layout.id == self.layout.id:
            return self.rows
        return None if (data := self.dataset()) is None else keys_of(data, layout)

    def dataset(self) -> Dataset | None:
        """All the audited rows in their order, as a frame or CSR matrix, if values were logged."""
        return self._dataset

    @cached_property
    def _dataset(self) -> Dataset | None:
        if (columns := self.summary["columns"]) is None:
            return None
        parts = [self.table(f"{part}.parquet") for part in ("cleaned", "flagged")]
        categories = {
            name: "category" for name, kind in parts[0].dtypes.items() if kind == "category"
        }
        table = pd.concat([part for part in parts if len(part)]).astype(categories)
        order = table.index.argsort()
        table = table.take(order).reset_index(drop=True)
        if "features" in columns:
            X = table[columns["features"]]
            X = X.set_axis(pd.Index(table[columns["index"][0]])) if "index" in columns else X
        else:
            X = sparse.vstack([self._matrix(part) for part in ("cleaned", "flagged")], "csr")[order]
        y, weights, ids = (
            table[columns[role]].squeeze(axis=1) if role in columns else None
            for role in ("targets", "weights", "row_ids")
        )
        provenance = table[columns["provenance"]] if "provenance" in columns else None
        return Dataset.of(X, y, sample_weight=weights, provenance=provenance, row_ids=ids)

    def _matrix(self, part: str) -> Any:
        with self.file(f"{part}.npz") as path:
            return sparse.load_npz(path)

    def _keyed(self, name: str) -> pd.DataFrame:
        """A table that does not give its rows' weights stands for rows of ordinary weight."""
        table = self.table(name)
        return table if "doublings" in table else table.assign(doublings=0)

    def table(self, name: str, columns: list[str] | None = None) -> pd.DataFrame:
        with self.file(name) as path:
            return pd.read_parquet(path, columns=columns)

    def document(self, name: str, expected: str) -> dict[str, Any]:
        with self.file(name, expected) as path:
            return parse(path.read_bytes(), self._place(name))

    @contextmanager
    def file(self, name: str, expected: str | None = None) -> Iterator[Path]:
        """The file on local disk, if it has the expected hash: by default, audit.json's for it."""
        expected = self.summary["files"][name]["sha256"] if expected is None else expected
        try:
            with self.store.fetched(f"{self.uri}/{name}") as path:
                if sha256(path) != expected:
                    raise UnreadableError(f"{self._place(name)} is not the file that was logged.")
                yield path
        except (MlflowException, OSError) as error:
            raise UnreadableError(f"{self._place(name)} cannot be fetched: {error}") from error

    def check_whole(self) -> None:
        """Every file is still there at its logged size. The large ones are not fetched for this."""
        sizes = self.store.sizes(self.uri)
        for name, logged in self.summary["files"].items():
            if sizes.get(name) != logged["bytes"]:
                raise UnreadableError(f"{self._place(name)} is missing or was changed.")

    def _place(self, name: str) -> str:
        return f"{self.folder}/{name} in run {self.run_id}"
