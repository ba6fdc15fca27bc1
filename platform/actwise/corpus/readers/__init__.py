"""Importing this package registers the built-in formats."""

from actwise.corpus.readers import chat, grounded, open_domain, task_oriented

__all__ = ["chat", "grounded", "open_domain", "task_oriented"]
