"""Importing this package registers the built-in formats."""

from actwise.corpus.readers import chat, open_domain, task_oriented

__all__ = ["chat", "open_domain", "task_oriented"]
