"""Kept rows keep their values, text stays text, and no file is left half written."""

import csv
import datetime as dt
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from poisonguard.errors import InputError
from poisonguard.tables import read_table
from poisonguard.tables.saving import check_outputs
from poisonguard.tables.writing import write_table

ROWS = [
    ["zip", "id", "price", "share", "count", "day", "=note"],
    ["00501", "12345678901234567890", "1.10", "0.30000000000000004", "1", "31/01/24", "=1+1"],
    ["dropped", "0", "0", "0.5", "2", "", ""],
    ["10001", "9007199254740993", "1e3", "2.0", "", "1/2/24", ' say "hi",\r\nthen\rgo '],
    ["NA", "7", "-0", "1e-07", "9007199254740993", "", "<r>http://a.test _x0041_</r>"],
]
KEEP = np.array([True, False, True, True])
KEPT = [ROWS[0], ROWS[1], *ROWS[3:]]


def read_back(path):
    """Each cell as text, read by another library than the one that wrote or first read it."""
    if path.suffix == ".xlsx":
        rows = openpyxl.load_workbook(path).active.values
        unescape = openpyxl.utils.escape.unescape
        rows = [[unescape(c) if isinstance(c, str) else c for c in row] for row in rows]
    elif path.suffix in (".csv", ".tsv"):
        with path.open(newline="", encoding="utf-8") as file:
            rows = list(csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ","))
    else:
        records = (
            parquet.read_table(path).to_pylist()
            if path.suffix == ".parquet"
            else list(map(json.loads, path.read_bytes().splitlines()))
        )
        rows = [list(records[0]), *(record.values() for record in records)]
    return [["" if cell is None else str(cell) for cell in row] for row in rows]


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "source.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(ROWS)
    return path


@pytest.mark.filterwarnings("ignore:A spreadsheet would run")
@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet", ".jsonl", ".xlsx"])
def test_cells_keep_their_spelling_in_and_through_every_format(source, suffix):
    path, again = source.with_name(f"kept{suffix}"), source.with_name(f"again{suffix}")
    write_table(read_table(source), KEEP, path)
    assert read_back(path) == KEPT
    write_table(read_table(path), np.array([False, True, True]), again)
    rows = read_back(again)
    assert [row[:3] + row[4:] for row in rows] == [r[:3] + r[4:] for r in [ROWS[0], *ROWS[3:]]]
    assert [float(row[3]) for row in rows[1:]] == [2, 1e-7]


def test_a_workbook_holds_no_formula_and_no_link(source):
    path = source.with_suffix(".xlsx")
    write_table(read_table(source), KEEP, path)
    notes = openpyxl.load_workbook(path).active["G"]
    assert [(cell.data_type, cell.hyperlink) for cell in notes] == [("s", None)] * 4
    with pytest.warns(UserWarning, match="for a spreadsheet, write .xlsx"):
        write_table(read_table(source), KEEP, source.with_name("kept.csv"))


def test_a_workbook_keeps_each_cell_in_its_own_type(tmp_path):
    times = [dt.datetime(2024, 1, 1, 1, 2, 3, 250_000), dt.time(9, 30), dt.timedelta(hours=30)]
    rows = [("a", "b"), *((cell, "x") for cell in [*times, "007", 7, "7", 0.1, True, None])]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    write_table(read_table(tmp_path / "t.xlsx"), np.ones(9, bool), tmp_path / "kept.xlsx")
    assert list(openpyxl.load_workbook(tmp_path / "kept.xlsx").active.values) == rows


@pytest.mark.parametrize(
    ("name", "lines", "encoding"),
    [
        ("t.csv", ["a; b;\r\n", "1.234,50;ü;\r\n", "2;x;\r\n", '3;"y;z";\r\n'], "utf-8-sig"),
        ("t.tsv", ["a\tb\n", "01\tü\n", "2\tx\n", "3\ty\n"], "utf-16"),
        ("t.jsonl", ['{"a":1.10}\n', '{"b": "\\u00fc"}\n', '{"a": 1E3, "c": [1]}\n'], "utf-8"),
    ],
)
def test_a_text_file_is_saved_as_it_came(tmp_path, name, lines, encoding):
    (tmp_path / name).write_bytes("".join(lines).encode(encoding))
    write_table(read_table(tmp_path / name), np.array([True, False, True]), tmp_path / f"k{name}")
    assert (tmp_path / f"k{name}").read_bytes() == "".join(lines[:-2] + lines[-1:]).encode(encoding)


def test_json_numbers_keep_their_spelling_in_csv(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"a": 1.10, "b": 12345678901234567890}\n{"a": 2, "b": 1E3}')
    write_table(read_table(tmp_path / "t.jsonl"), np.ones(2, bool), tmp_path / "t.csv")
    assert read_back(tmp_path / "t.csv")[1:] == [["1.10", "12345678901234567890"], ["2", "1E3"]]


def test_stored_types_survive(tmp_path):
    stored = pa.table(
        {
            "id": pa.array([2**63 + 1, None], pa.uint64()),
            "money": [Decimal("1.10"), Decimal("2.00")],
            "time": [dt.datetime(2024, 1, 1, 12), dt.datetime(1850, 1, 1, 0, 0, 0, 1)],
        },
        metadata={"origin": "test"},
    )
    parquet.write_table(stored, tmp_path / "t.parquet")
    for name in ("kept.parquet", "kept.xlsx"):
        write_table(read_table(tmp_path / "t.parquet"), np.ones(2, bool), tmp_path / name)
    assert parquet.read_table(tmp_path / "kept.parquet").equals(stored, check_metadata=True)
    assert read_back(tmp_path / "kept.xlsx") == read_back(tmp_path / "t.parquet")


def test_an_input_is_recognised_under_any_name(source, monkeypatch):
    monkeypatch.chdir(source.parent)
    Path("soft.csv").symlink_to(source)
    Path("hard.csv").hardlink_to(source)
    Path("folder").symlink_to(source.parent)
    for name in ["source.csv", "soft.csv", "hard.csv", "folder/source.csv", "none/../source.csv"]:
        with pytest.raises(InputError, match="would overwrite"):
            check_outputs([Path(name)], [source])


def test_outputs_that_cannot_be_written_are_refused_first(tmp_path):
    for outputs, message in [
        ([tmp_path], "is a folder"),
        ([tmp_path / "none" / "a.csv"], "no folder"),
        ([tmp_path / "a.csv", tmp_path / "none" / ".." / "a.csv"], "Two outputs"),
    ]:
        with pytest.raises(InputError, match=message):
            check_outputs(outputs, [])


def test_a_cell_too_long_for_a_sheet_is_refused_not_cut(tmp_path):
    (tmp_path / "t.csv").write_text(f"a,b\n1,{'x' * 200_000}\n")
    with pytest.raises(InputError, match="a cell of 'b' has more text"):
        write_table(read_table(tmp_path / "t.csv"), np.ones(1, bool), tmp_path / "t.xlsx")
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


FULL_DISK = """
import resource, sys, numpy, pathlib
from poisonguard.tables import read_table
from poisonguard.tables.writing import write_table
table = read_table(pathlib.Path(sys.argv[1]))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
write_table(table, numpy.ones(len(table), bool), pathlib.Path(sys.argv[2]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file size")
def test_a_write_that_fails_midway_leaves_the_old_file(source):
    old = source.with_name("old.csv")
    old.write_text("old")
    done = subprocess.run([sys.executable, "-c", FULL_DISK, source, old], capture_output=True)
    assert b"InputError: Cannot write" in done.stderr
    assert (old.read_text(), sorted(source.parent.iterdir())) == ("old", [old, source])
