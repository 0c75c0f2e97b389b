"""Deciding whether a logged model may be registered."""
