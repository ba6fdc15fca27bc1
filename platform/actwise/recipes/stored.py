"""Builds a recipe's model by name, fresh from a backbone or from a model folder."""

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor

from actwise.model.spec import WEIGHTS, ModelSpec
from actwise.recipes.base import Recipe
from actwise.recipes.galaxy import Galaxy
from actwise.storage import Location

RECIPES: Mapping[str, type[Recipe]] = {"galaxy": Galaxy}


def read_tensors(file: Location) -> dict[str, Tensor]:
    if file.is_local:
        return safetensors.torch.load_file(file.path)  # Mapped, so not held in memory twice.
    return safetensors.torch.load(file.read())


def load_model(folder: Location) -> Recipe:
    spec = ModelSpec.read(folder)
    model = RECIPES[spec.recipe](spec)
    model.load_state_dict(read_tensors(folder / WEIGHTS))
    return model.eval()
