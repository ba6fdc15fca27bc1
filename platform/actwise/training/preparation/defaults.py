"""Fills in the settings that depend on the hardware, the recipe and the starting model."""

import math
from typing import TypeVar

from actwise.errors import UserError
from actwise.training.config import PretrainConfig
from actwise.training.preparation.initial_model import InitialModel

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
_LR_UP_TO_SIZE = {128: 3e-3, 256: 1e-3, 512: 3e-4, 1 << 20: 1e-4}
"""By the hidden size."""
_STEPS_FOR_FEW_LABELS = 600


def with_preset(config: C, default: str) -> tuple[C, InitialModel]:
    config = config.with_defaults({"preset": default})
    preset, recipe = str(config.preset), config.recipe_settings
    if not config.model:
        config = config.with_defaults({"backbone": BACKBONES[recipe.family][preset]})
    initial = InitialModel(config)
    required = recipe.layout or (None if initial.config.is_encoder else "flat")
    if required and config.layout not in (None, required):
        raise UserError(f"--recipe {config.recipe} from {initial.name} needs --layout {required}.")
    lr = next(lr for size, lr in _LR_UP_TO_SIZE.items() if initial.config.hidden_size <= size)
    defaults = {
        "layout": required or (initial.spec.layout if initial.spec else "dialog"),
        "batch": _BATCH[preset],
        "valid_examples": 2048,
        # Without the generation loss, a tiny model's states collapse at 3e-3.
        "lr": lr if recipe.weights.get("generation", 1) else min(lr, 1e-3),
        "dropout": 0.1,
    }
    return config.with_defaults(defaults | recipe.defaults(initial.config)), initial


def with_length(config: C, replies: int, labeled: int) -> C:
    """Fills in the steps, and how often to validate."""
    assert config.batch
    epochs, fewest, validations = (25, 600, 8) if config.is_task else (3, 150, 4)
    if config.recipe_settings.labeled_only or config.labeled_share == 1:
        # A few labels need many passes. They get no more steps than all the dialogs would.
        fewest = max(fewest, min(_STEPS_FOR_FEW_LABELS, epochs * replies // config.batch))
        replies = labeled
    steps = math.ceil((config.epochs or epochs) * replies / config.batch)
    steps = config.steps or (steps if config.epochs else max(steps, fewest))
    every = min(max(math.ceil(steps / validations), 50), 2000)
    return config.with_defaults({"steps": steps, "valid_every": every})
