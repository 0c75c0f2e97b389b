"""Influence in linear models, by a Newton step on their objective."""
