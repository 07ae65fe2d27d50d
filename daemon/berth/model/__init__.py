"""Immutable values and their parsers."""
