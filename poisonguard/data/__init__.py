"""Training rows: their containers, columns, hashes and checks."""
