"""A model folder's recipe, with its weights and tokenizer."""

import safetensors.torch
from torch import Tensor

from actwise.model.spec import TOKENIZER, WEIGHTS, ModelSpec
from actwise.recipes.base import Recipe
from actwise.recipes.registry import recipe_class
from actwise.shards.tokenizer import read_tokenizer
from actwise.storage import Location


def read_tensors(file: Location) -> dict[str, Tensor]:
    if file.is_local:
        return safetensors.torch.load_file(file.path)  # Mapped, so not held in memory twice.
    return safetensors.torch.load(file.read())


def load_model(folder: Location) -> Recipe:
    spec = ModelSpec.read(folder)
    model = recipe_class(spec.recipe)(spec, None, read_tokenizer(folder / TOKENIZER))
    model.load_state_dict(read_tensors(folder / WEIGHTS))
    return model.eval()
