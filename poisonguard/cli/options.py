"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

File = Annotated[
    Path,
    Argument(
        metavar="FILE",
        help="A table: CSV, TSV, Parquet, JSON Lines or xlsx. Text may be compressed.",
    ),
]
Target = Annotated[str, Option(metavar="COLUMN", help="The column to predict.")]
Task = Annotated[
    Literal["classification", "regression"] | None,
    Option(help="By default, inferred from the target's values."),
]
Model = Annotated[
    str,
    Option(
        metavar="NAME",
        help="linear, boosted, or module:factory for a function that returns your own estimator.",
    ),
]
Provenance = Annotated[
    list[str] | None,
    Option(
        metavar="COLUMN",
        help="Each row's source or time. Audited, but never shown to the model. Repeatable.",
    ),
]
Ignore = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column to leave out. Repeatable.")
]
Types = Annotated[
    list[str] | None,
    Option(
        "--type",
        metavar="COLUMN=KIND",
        help="Read a column as number, category, date or text, whatever it looks like. Repeatable.",
    ),
]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="The sheet to read, where a workbook has several.")
]
Encoding = Annotated[
    str | None,
    Option(metavar="NAME", help="The encoding of a text file that is not UTF-8, such as cp1252."),
]
Delimiter = Annotated[
    Literal["comma", "semicolon", "tab", "bar", "space"] | None,
    Option(help="What stands between the cells of a text file. By default, inferred."),
]
Header = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help="Whether a row names the columns. With none, they are 1, 2, 3 and so on.",
    ),
]
Decimal = Annotated[
    Literal["point", "comma"] | None,
    Option(help="The decimal mark, where numbers such as 1,234 leave it open."),
]
Dates = Annotated[
    Literal["dmy", "mdy", "ymd"] | None,
    Option(help="The order of day, month and year, where dates such as 01/02/2024 leave it open."),
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same findings.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
RollBack = Annotated[
    bool,
    Option("--roll-back", help="Move aliases off recalled versions, to the newest that passes."),
]
Experiment = Annotated[
    str | None, Option(metavar="NAME", help="The MLflow experiment, by its name or id.")
]
Reason = Annotated[str, Option(metavar="TEXT", help="Why. It is recorded with the verdict.")]
PolicyFile = Annotated[Path | None, Option(metavar="FILE", help="A policy in YAML or JSON.")]
