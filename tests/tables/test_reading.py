"""Files as people save them give the clean file's values, or a message that names the cause."""

import bz2
import csv
import datetime as dt
import gzip
import json
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from pyarrow import parquet

from poisonguard.errors import InputError
from poisonguard.tables import Spelling, read_column, read_table

CLEAN = 'city,price,day\nZürich,1234.5,2024-01-31\n"Ely, UK",-0.25,2024-02-01\n#1,7,2024-03-02\n'
GERMAN = "city;price;day\nZürich;1.234,5;31.01.2024\nEly, UK;-0,25;01.02.2024\n#1;7;02.03.2024\n"
R_TABLE = """"city" "price" "day"
"1" "Zürich" 1234.5 2024-01-31
"2" "Ely, UK" -0.25 2024-02-01
"3" "#1" 7 2024-03-02
"""
ALIGNED = """\
  city        price   day\x20\x20
  Zürich     1234.5   2024-01-31
  "Ely, UK"   -0.25   2024-02-01\x20
  #1              7   2024-03-02
"""
VALUES = {
    "city": ["Zürich", "Ely, UK", "#1"],
    "price": [1234.5, -0.25, 7],
    "day": [dt.datetime(2024, 1, 31), dt.datetime(2024, 2, 1), dt.datetime(2024, 3, 2)],
}
ROWS = [list(VALUES), *map(list, zip(*VALUES.values(), strict=True))]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv", **spelling):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, Spelling(**spelling))

    return save


@pytest.fixture
def column(saved):
    def read(cells, kind=None, forced=False, delimiter=",", **spelling):
        lines = [f"a{delimiter}b", *(f'"{cell}"{delimiter}x' for cell in cells)]
        return read_column(saved("\n".join(lines), **spelling), "a", kind, forced).tolist()

    return read


def values(table):
    return {name: read_column(table, table.find(name)).tolist() for name in VALUES}


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


SAME_TABLE = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "tabs": GERMAN.replace(";", "\t"),
    "bars": GERMAN.replace(";", "|"),
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "title": "Prices\n\n" + CLEAN,
    "title with commas": "Prices, in francs\n\n" + GERMAN,
    "title with more commas than the table": "Prices, Swiss, in francs, final\n" + CLEAN,
    "padded title": "Prices,,\n,,\n" + CLEAN,
    "title and details": "Prices\r\nSaved:,today\r\n\r\n" + CLEAN,
    "title on two lines": '"Prices\nin francs",,\n' + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "empty rows": CLEAN.replace("31\n", "31\n\n   \n,,\n") + ",,\n\n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "header spelled otherwise": CLEAN.replace("city,price,day", " CITY ,Price,day "),
    "spaces around cells": GERMAN.replace(";", " ; "),
    "one row spills into unnamed columns": CLEAN.replace("\n", ",,,,\n").replace(
        "01,,,,", "01,a,b,c,d"
    ),
    "a delimiter ends each row but the header": CLEAN.replace("\n", ",\n").replace("day,", "day"),
    "R's write.table": R_TABLE,
    "R's write.table with tabs": re.sub(" (?!UK)", "\t", R_TABLE),
    "R's write.table with commas": re.sub(" (?!UK)", ",", R_TABLE),
    "R's write.csv": '"",' + re.sub(" (?!UK)", ",", R_TABLE),
    "aligned with spaces": ALIGNED,
    "aligned, with CRLF and a title": "Prices\r\n\r\n" + ALIGNED.replace("\n", "\r\n"),
    "accents as macOS saves them": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_saved_another_way_gives_the_same_values(saved, content):
    assert values(saved(content)) == VALUES


def test_every_format_gives_the_same_values(saved, tmp_path):
    records = pd.DataFrame(VALUES).astype({"day": str}).to_dict("records")
    assert values(saved("\n\n".join(map(json.dumps, records)), "table.JSONL")) == VALUES
    parquet.write_table(pa.table(VALUES), tmp_path / "table.parquet")
    assert values(read_table(tmp_path / "table.parquet")) == VALUES
    titled = [["Prices"], [], *ROWS[:2], [], *ROWS[2:]]
    assert values(read_table(workbook(tmp_path / "t.xlsx", notes=[["Hi"]], data=titled))) == VALUES


@pytest.mark.parametrize("title", ["", "Sizes\n\n"])
def test_more_commas_than_semicolons(saved, title):
    table = saved(title + "weight, kg;size, m\n" + "70,5;1,82\n61,25;1,6\n" * 10)
    assert read_column(table, "size, m")[:2].tolist() == [1.82, 1.6]


def test_compressed_text_is_read(saved):
    assert values(saved(gzip.compress(GERMAN.encode()), "t.csv.gz")) == VALUES
    assert saved(bz2.compress(b'{"a": 1}'), "t.jsonl.bz2").column("a").to_pylist() == [1]


@pytest.mark.parametrize("delimiter", [" ", "\t"])
def test_quotes_as_r_escapes_them(saved, delimiter):
    table = saved('"a"_"b"\n"x"_1_"say  \\"hi\\""\n"y"_2_NA\n'.replace("_", delimiter))
    assert table.column("b").to_pylist() == ['say  "hi"', "NA"]


@pytest.mark.parametrize(
    "content",
    [
        "5.1,3.5,setosa\n4.9,3,rose\n6,2,rose\n",
        "ham\tsee you\nspam\twin now\nham\tlater\n",
        "?,2024-01-01,a\n3,2024-01-02,b\n4,2024-01-03,c\n",
        "1,2,3\n1,3,3\n2,2,1\n",
        " 0.5  12  7\n-1.5   3  9\n 2.0   4  9\n",
    ],
)
def test_a_first_row_of_data_is_never_taken_for_the_header(saved, content):
    with pytest.raises(InputError, match=r"no header.*--no-header"):
        saved(content)
    table = saved(content, header=False)
    assert (len(table), table.names[:2]) == (3, ["1", "2"])
    assert len(saved(content, header=True)) == 2


@pytest.mark.parametrize("header", ["0,1,2,label", "2019,2020,2021,land", "a,7,9,b"])
def test_numbers_can_name_columns(saved, header):
    assert saved(f"{header}\n.5,.1,.2,x\n.3,.4,.6,x\n").names == header.split(",")


def test_a_workbook_may_have_no_header(tmp_path):
    path = workbook(tmp_path / "t.xlsx", data=ROWS[1:])
    with pytest.raises(InputError, match="no header"):
        read_table(path)
    assert read_table(path, Spelling(header=False)).column("2").to_pylist() == VALUES["price"]


def test_a_long_cell_leaves_the_csv_module_as_it_was(saved):
    limit = csv.field_size_limit()
    assert len(saved(f"a,b\n1,{'x' * 200_000}\n")) == 1
    assert csv.field_size_limit() == limit


def test_the_delimiter_can_be_named(saved):
    assert saved("a,b,c;d\n1,2,3;4\n", delimiter="semicolon").names == ["a,b,c", "d"]


def test_another_encoding_is_named_not_guessed(saved):
    with pytest.raises(InputError, match=r"Line 2 is not utf-8.*--encoding cp1252"):
        saved(CLEAN.encode("cp1252"))
    assert values(saved(CLEAN.encode("cp1252"), encoding="cp1252")) == VALUES


def test_several_tables_in_a_workbook_need_a_choice(tmp_path):
    path = workbook(tmp_path / "t.xlsx", old=ROWS + ROWS[1:] * 3, new=ROWS + ROWS[1:] * 4)
    with pytest.raises(InputError, match=r"'old', 'new'.*--sheet"):
        read_table(path)
    assert len(read_table(path, Spelling(sheet="new"))) == 15


@pytest.mark.parametrize("name", ["t[1].csv", "t*.csv", "it's; --.csv"])
def test_a_path_is_only_a_path(saved, name):
    saved("city,price,day\nother,0,2000-01-01\n", "t1.csv")
    assert values(saved(CLEAN, name)) == VALUES


def test_quotes_far_down_the_file_still_count(saved):
    table = saved("a,b\n" + "1,x\n" * 30_000 + '2,"y,\nz"\n')
    assert (len(table), table.column("b")[-1].as_py()) == (30_001, "y,\nz")


def test_broken_characters_in_a_cell_stop_nothing(saved):
    assert saved("a,b\n1,x\0\n2,y\n").column("b").to_pylist() == ["x\0", "y"]
    assert saved('{"a": "cut \\ud83d"}', "t.jsonl").column("a").to_pylist() == ["cut \\ud83d"]


def test_quotes_in_plain_tsv_swallow_no_rows(saved):
    table = saved('a\tb\n1\t"Hi\n2\tthere" she said\n3\tend\n', "table.tsv")
    assert table.column("b").to_pylist() == ['"Hi', 'there" she said', "end"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "It is empty"),
        ("t.csv", "a,b\n1,2\n".encode("utf-16-le"), "--encoding utf-16-le"),
        ("t.csv", "a,b\n", "no data rows"),
        ("t.csv", "a,b\n1,2\n3,4\n5,6,7\n8,9\n", "Line 4 has 3 cells, but the header on line 1"),
        ("t.csv", "a,b,c\n1,2,3\n4,5,6\n7,8", "Line 4 has 2 cells"),
        ("t.csv", 'a,b\n1,2\n3,"four\n5,6\n', "quoted cell on line 3"),
        ("t.csv", 'a,b\n1,"two\n3,"four\n5,6\n', "quoted cell on line 2"),
        ("t.csv", "a,b\n1,2,5\n2,4,5\n3,1,5\n", "row names needs a heading"),
        ("t.txt", "town  n\nEly   1\nRye   3\nNew York  2\n", "Line 4 .*aligned with spaces"),
        ("t.csv.gz", CLEAN, "inflate failed"),
        ("t.zip", CLEAN, "compressed .zip archive. Unpack it"),
        ("t.jsonl", '{"a": 1}\n\n{"a": \n', "Line 3 is not one JSON object"),
        ("t.jsonl", '[{"a": 1}]', "it is a list"),
        ("t.parquet", CLEAN, "not a whole Parquet file"),
        ("t.xlsx", CLEAN, "not a workbook"),
    ],
)
def test_an_unreadable_file_gets_its_cause(saved, name, content, message):
    with pytest.raises(InputError, match=f"Cannot read .*{name}.*{message}"):
        saved(content, name)


def test_columns_are_found_by_name_or_refused(saved):
    table = saved("Price,price,twin,twin,income\n1,2,3,4,5\n")
    assert (table.find("Price"), table.find(" INCOME")) == ("Price", "income")
    for name, message in [("PRICE", "several"), ("twin", "several"), ("incom", "mean 'income'")]:
        with pytest.raises(InputError, match=message):
            table.find(name)


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234.5", "2,000"], [1234.5, 2000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\xa0234,5", "0,125"], [1234.5, 0.125]),
        (["1'234.5", "12,34,567"], [1234.5, 1234567]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["(5)", "6-", "−7", "+8", "１２", "1E3"], [-5, -6, -7, 8, 12, 1000]),
        (["$1.50", "-$2", "($3)"], [1.5, -2, -3]),
        (["12 kg", "3.5 kg"], [12, 3.5]),
        (["12%", "3%"], [12, 3]),
        (["15", "260", "07", "31", "100000000000000000"], [15, 260, 7, 31, 1e17]),
        (["1", "NA", "?", "#DIV/0!", "", "2"], [1, np.nan, np.nan, np.nan, np.nan, 2]),
        (["TRUE", "false", ""], [1, 0, np.nan]),
    ],
)
def test_numbers_as_people_write_them(column, cells, numbers):
    np.testing.assert_array_equal(column(cells), numbers)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12"],
        ["02134", "10001", "94103"],
        ["12345678901234567890", "12345678901234567891"],
        ["12 kg", "3 lb"],
        ["5k", "10k", "500"],
        ["NA", "None", "DE"],
        ["2", "4", "more"],
        ["1.2.10", "3.1.12"],
        ["May", "June"],
    ],
)
def test_codes_and_words_stay_text(column, cells):
    assert column(cells) == cells


@pytest.mark.parametrize(("cells", "delimiter"), [(["1,234", "5"], ","), (["1.234", "5"], ";")])
def test_an_open_decimal_mark_is_asked_for(column, cells, delimiter):
    with pytest.raises(InputError, match=r"'1.234' could be .*--decimal point or --decimal comma"):
        column(cells, delimiter=delimiter)
    readings = [column(cells, delimiter=delimiter, decimal=mark)[0] for mark in ("point", "comma")]
    assert readings == ([1234, 1.234] if delimiter == "," else [1.234, 1234])


def test_the_other_columns_settle_the_decimal_mark(saved):
    table = saved("a;b\n" + "5;0,5\n" * 2_000 + "1.234;0,5\n")
    assert read_column(table, "a").iloc[-1] == 1234
    assert read_column(saved('a,b\n"1,234",0.5\n'), "a")[0] == 1234


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ("about 12", "position 20 has 'about 12'"),
        ("inf", "has 'inf'"),
        ("1e308", "has '1e308'"),
        ("2,5", "mixes decimal"),
    ],
)
def test_one_odd_cell_does_not_turn_numbers_into_categories(column, odd, message):
    with pytest.raises(InputError, match=message):
        column([f"{number}.5" for number in range(20)] + [odd])


def test_a_forced_kind_settles_odd_cells(column):
    cells = ["1.5", "about 12", "inf"]
    np.testing.assert_array_equal(column(cells, "number", forced=True), [1.5, np.nan, np.nan])
    assert column(cells, "category", forced=True) == cells
    with pytest.raises(InputError, match="No cell of 'a'"):
        column(cells, "date", forced=True)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01"],
        ["2024/1/31", "2024/2/1"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/2024", "2/1/2024"],
        ["1/31/24", "2/1/24"],
        ["31-01-2024 00:00", "01-02-2024"],
        ["1/31/2024 12:00 AM", "2/1/2024 12:00:00 AM"],
        ["31 Jan 2024", "February 1, 2024"],
        ["31-Jan-24", "01-Feb-24"],
        ["2024-01-31T01:00:00+01:00", "2024-02-01T00:00:00Z"],
    ],
)
def test_dates_as_people_write_them(column, cells):
    assert column(cells) == VALUES["day"][:2]


def test_an_open_date_order_is_asked_for(column):
    cells = ["01/02/2024", "03/04/2024"]
    with pytest.raises(InputError, match=r"'01/02/2024'.*--dates dmy or --dates mdy"):
        column(cells)
    assert column(cells, dates="dmy")[0] == dt.datetime(2024, 2, 1)
    assert column(cells, dates="mdy")[0] == dt.datetime(2024, 1, 2)


@pytest.mark.parametrize(
    ("cells", "order"), [(["31/01/2024", "01/31/2024"], None), (["31/01/2024"], "mdy")]
)
def test_dates_against_the_order_are_refused(column, cells, order):
    with pytest.raises(InputError, match="no date in the order"):
        column(cells, dates=order)


def test_stored_types_become_plain_values(tmp_path):
    stored = {
        "gaps": pa.array([1, None], pa.int8()),
        "money": [Decimal("1.50"), Decimal("2.25")],
        "zoned": pa.array([0, 3_600], pa.timestamp("s", "Asia/Tokyo")),
        "coded": pa.array(["a", "b"]).dictionary_encode(),
        "nested": [[1], [2, 3]],
    }
    parquet.write_table(pa.table(stored), tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet")
    np.testing.assert_array_equal(read_column(table, "gaps"), [1, np.nan])
    assert [read_column(table, name)[1] for name in list(stored)[1:]] == [
        *(2.25, dt.datetime(1970, 1, 1, 1), "b", "[2, 3]")
    ]


def test_a_workbook_keeps_times_beside_midnights(tmp_path):
    times = [dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, 12)]
    path = workbook(tmp_path / "t.xlsx", data=[["a", "b"], *([time, 1] for time in times)])
    assert read_column(read_table(path), "a").tolist() == times
