"""Fits the way a step is carried out to the device that it runs on."""

import torch

from actwise.model import budget
from actwise.model.devices import best_precision
from actwise.recipes.base import Recipe
from actwise.recipes.step import Compute


def fit_compute(
    model: Recipe,
    device: torch.device,
    precision: str | None = None,
    micro_tokens: int | None = None,
) -> Compute:
    precision = precision or best_precision(device)
    if micro_tokens is None and device.type == "cuda":
        # The card's size, not what is free on it, so that a resumed run cuts its batches alike.
        size = torch.cuda.get_device_properties(device).total_memory
        parameters = sum(weight.numel() for weight in model.parameters())
        micro_tokens = budget.gpu_tokens(model.spec.shape, parameters, size, precision)
    return Compute(device, precision, micro_tokens or budget.cpu_tokens(model.spec.shape))
