"""Answers built on `Influence`: groups, rules, rows to re-check, another sample, one prediction."""
