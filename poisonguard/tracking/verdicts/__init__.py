"""People's answers on rows: the experiment's record of them, and which rows they cover."""
