"""Fills in the settings that depend on the hardware, the recipe and the starting model."""

from __future__ import annotations

from typing import Any, TypeVar

from actwise.errors import UserError
from actwise.training.config import FinetuneConfig, PretrainConfig
from actwise.training.origin import Origin

C = TypeVar("C", bound=PretrainConfig)

BACKBONES = {
    "bert": {
        "tiny": "google/bert_uncased_L-2_H-128_A-2",
        "small": "sentence-transformers/all-MiniLM-L6-v2",
        "base": "google-bert/bert-base-uncased",
    },
    "gpt2": {
        "tiny": "distilbert/distilgpt2",
        "small": "distilbert/distilgpt2",
        "base": "openai-community/gpt2",
    },
}
_BATCH = {"tiny": 32, "small": 64, "base": 256}
_LR_UP_TO_WIDTH = {128: 3e-3, 256: 1e-3, 512: 3e-4, 1 << 20: 1e-4}


def with_preset(config: C, default: str) -> C:
    config = config.with_defaults({"preset": default})
    preset, traits = str(config.preset), config.traits
    if not config.model:
        config = config.with_defaults({"backbone": BACKBONES[traits.family][preset]})
    origin = Origin(config)
    shape = origin.shape
    required = traits.layout or ("flat" if shape.family == "gpt2" else None)
    if required and config.layout not in (None, required):
        raise UserError(f"--recipe {config.recipe} from {origin.name} needs --layout {required}.")
    defaults: dict[str, Any] = {
        "layout": required or (origin.spec.layout if origin.spec else "dialog"),
        "batch": _BATCH[preset],
        "valid_examples": traits.valid_examples,
        "lr": next(lr for width, lr in _LR_UP_TO_WIDTH.items() if shape.width <= width),
        "dropout": 0.3 if config.recipe == "galaxy" and shape.width > 512 else 0.1,
    }
    if not config.loss.generation:  # Without that loss, a tiny model's states collapse at 3e-3.
        defaults["lr"] = min(defaults["lr"], 1e-3)
    if isinstance(config, FinetuneConfig):
        is_ubar = shape.family == "gpt2" and not traits.infers
        defaults |= {
            "batch": 32,
            "context": "dialog" if is_ubar else "markov",
            "vocabulary": "task" if shape.width <= 256 else "full",
        }
    return config.with_defaults(defaults)
