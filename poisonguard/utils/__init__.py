"""Formatting, progress bars and statistics that several layers share."""
