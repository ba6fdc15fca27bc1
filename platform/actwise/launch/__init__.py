"""Starts and supervises the ranks on Ray Train."""
