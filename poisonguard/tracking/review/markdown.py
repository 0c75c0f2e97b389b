"""Untrusted text in the markdown that MLflow's pages render."""

import re

import pandas as pd

from poisonguard.utils.formatting import plain

NAME_CHARACTERS = 30

# An underscore within a word is no markup, and the queue's list would show its backslash.
_MARKUP = re.compile(r"[\\`*\[\]<>|!#&~$]|(?<![^\W_])_|_(?![^\W_])")
# Bare addresses become links even when escaped. An invisible word joiner breaks them up.
_ADDRESS = re.compile(r"(?i)(?<=:)(?=/)|(?<=www)(?=\.)|(?=@)")


def escaped(text: str) -> str:
    r"""One line of text that markdown shows as it is.

    >>> print(escaped("![x](y) | <b> _max_removed_"))
    \!\[x\](y) \| \<b\> \_max_removed\_
    """
    return _ADDRESS.sub("\u2060", _MARKUP.sub(r"\\\g<0>", text))


def table(texts: pd.DataFrame) -> str:
    """A frame of one-line texts, with its index and its header."""
    head = ["", *(plain(name, NAME_CHARACTERS) for name in texts.columns)]
    rows = [[plain(name, NAME_CHARACTERS), *cells] for name, *cells in texts.itertuples()]
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"|{'|'.join(map(escaped, line))}|" for line in lines)


def listing(texts: pd.DataFrame) -> str:
    """The same as one paragraph for each row, which gives its last cell the page's whole width."""
    names = [plain(name, NAME_CHARACTERS) for name in texts.columns[:-1]]
    lines = []
    for label, *cells, last in texts.itertuples():
        facts = "".join(f", {name} = {cell}" for name, cell in zip(names, cells, strict=True))
        lines.append(f"**{escaped(label + facts)}:** {escaped(last)}")
    return "\n\n".join(lines)
