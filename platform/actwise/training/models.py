"""Finds a trained model, wherever a user points."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from actwise.errors import UserError
from actwise.model.spec import FORMAT_VERSION, SPEC, ModelSpec
from actwise.storage import Location
from actwise.training.checkpoints import Checkpoints
from actwise.training.run import MODEL

if TYPE_CHECKING:
    from actwise.recipes.talking import DialogModel


def model_folder(where: str | os.PathLike[str] | Location) -> Location:
    """A model folder itself, a finished run's model, or an unfinished run's best so far."""
    where = Location.of(where)
    if not where.info().is_file:
        for folder in (where, where / MODEL):
            if (folder / SPEC).exists():
                return folder
        checkpoints = Checkpoints(where)
        if found := checkpoints.best() or next(reversed(checkpoints.published()), None):
            return checkpoints.folder(found)
    raise UserError(f"{where} holds no model. Give --model the --out of an `actwise pretrain`.")


def read_spec(folder: Location) -> ModelSpec:
    return ModelSpec.of((folder / SPEC).read_record(FORMAT_VERSION))


def load(path: str | os.PathLike[str], device: str | None = None) -> DialogModel:
    folder = model_folder(path)
    from actwise.model.devices import best_device
    from actwise.recipes.stored import load_model
    from actwise.recipes.task_talking import dialog_model

    return dialog_model(load_model(folder).to(device or best_device()))
