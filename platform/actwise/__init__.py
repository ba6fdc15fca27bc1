"""Semi-supervised pre-training of dialog models."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from actwise.recipes.talking import DialogModel


def load(path: str | os.PathLike[str], device: str | None = None) -> DialogModel:
    """The model of a run or a model folder, on a GPU if there is one. It needs no Ray."""
    from actwise.training import models

    return models.load(path, device)
