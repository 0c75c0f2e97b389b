"""Tables as people save them: read cell for cell, typed on request, and written back unchanged."""

from poisonguard.tables.columns import read_column
from poisonguard.tables.reading import read_table
from poisonguard.tables.table import Spelling, Table

__all__ = ["Spelling", "Table", "read_column", "read_table"]
