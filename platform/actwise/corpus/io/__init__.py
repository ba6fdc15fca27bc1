"""Finds and opens the files of a source."""
