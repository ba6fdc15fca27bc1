"""A model folder's recipe, with its weights and tokenizer."""

import safetensors.torch
from torch import Tensor

from actwise.model.spec import FORMAT_VERSION, SPEC, TOKENIZER, WEIGHTS, ModelSpec
from actwise.recipes.base import Recipe
from actwise.recipes.catalog import traits_of
from actwise.shards.tokenizer import read_tokenizer
from actwise.storage import Location


def read_tensors(file: Location) -> dict[str, Tensor]:
    if file.is_local:
        return safetensors.torch.load_file(file.path)  # Mapped, so not held in memory twice.
    return safetensors.torch.load(file.read())


def load_model(folder: Location) -> Recipe:
    spec = ModelSpec.of((folder / SPEC).read_record(FORMAT_VERSION))
    model: Recipe = traits_of(spec.recipe).load()(spec, None, read_tokenizer(folder / TOKENIZER))
    model.load_state_dict(read_tensors(folder / WEIGHTS))
    return model.eval()
