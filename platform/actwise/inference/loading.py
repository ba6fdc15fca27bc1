"""A model folder's recipe, with its weights and tokenizer."""

import tempfile
from collections.abc import Iterable

import safetensors.torch
import torch
from torch import Tensor

from actwise.model import lora
from actwise.model.hardware.devices import best_precision
from actwise.model.spec import TOKENIZER, WEIGHTS, ModelSpec, weight_files
from actwise.recipes.base import Recipe
from actwise.recipes.registry import recipe_class
from actwise.shards.tokenizer import read_tokenizer
from actwise.storage import Location

_LARGEST_IN_FP32 = 1e9
"""In parameters."""


def read_tensors(files: Iterable[Location]) -> dict[str, Tensor]:
    """The files are mapped, so a tensor takes memory only once it is read."""
    tensors: dict[str, Tensor] = {}
    for file in files:
        with tempfile.TemporaryDirectory() as folder:  # A mapping outlives its file's name.
            local = file if file.is_local else Location.of(folder) / file.name
            if not file.is_local:
                file.copy_to(local)
            tensors |= safetensors.torch.load_file(local.path)
    return tensors


def read_weights(folder: Location, name: str = WEIGHTS) -> dict[str, Tensor]:
    return read_tensors(weight_files(folder, name))


def load_model(folder: Location, device: torch.device | str = "cpu") -> Recipe:
    """With any adapters merged."""
    spec, weights = ModelSpec.read(folder), read_weights(folder)
    is_large = sum(map(torch.numel, weights.values())) > _LARGEST_IN_FP32
    in_bf16 = is_large and best_precision(torch.device(device)) == "bf16"
    dtype = torch.bfloat16 if in_bf16 else torch.float32
    if spec.config.lora_rank:
        weights, spec = dict(lora.merged(weights, spec, dtype)), lora.without_adapters(spec)
    model = recipe_class(spec.recipe)(spec, None, read_tokenizer(folder / TOKENIZER))
    model.load_weights(weights)
    for weight in model.parameters():  # Buffers, such as rotary frequencies, stay in fp32.
        weight.data = weight.data.to(device, dtype)
    return model.to(device).eval()
