"""Builds a recipe's model by name, fresh from a backbone or from a model folder."""

from collections.abc import Mapping

import safetensors.torch

from actwise.model.spec import WEIGHTS, ModelSpec
from actwise.recipes.base import Recipe
from actwise.recipes.galaxy import Galaxy
from actwise.storage import Location

RECIPES: Mapping[str, type[Recipe]] = {"galaxy": Galaxy}


def load_model(folder: Location) -> Recipe:
    spec = ModelSpec.read(folder)
    model = RECIPES[spec.recipe](spec)
    model.load_state_dict(safetensors.torch.load((folder / WEIGHTS).read()))
    return model.eval()
