"""Importing this registers every format, and those of the entry points `actwise.formats`."""

import importlib.metadata

from actwise.corpus.readers import chat, grounded, multiwoz, open_domain, task_oriented

__all__ = ["chat", "grounded", "multiwoz", "open_domain", "task_oriented"]

for _plugin in importlib.metadata.entry_points(group="actwise.formats"):
    _plugin.load()
