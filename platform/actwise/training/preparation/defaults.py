"""Fills in the settings that depend on the hardware, the recipe and the starting model."""

import math
from typing import Any

from actwise.errors import UserError
from actwise.model import hub
from actwise.model.spec import BackboneConfig
from actwise.shards.format import Manifest, is_shards
from actwise.shards.options import DEFAULT_TOKENIZER, MULTILINGUAL_TOKENIZER
from actwise.storage import Location
from actwise.training.config import PretrainConfig
from actwise.training.preparation.initial_model import InitialModel

LARGE = "Qwen/Qwen3-0.6B"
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
    "decoder": {
        "tiny": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "small": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "base": "HuggingFaceTB/SmolLM2-360M-Instruct",
    },
}
ENGLISH = {*BACKBONES["bert"].values(), DEFAULT_TOKENIZER}
"""They share one uncased tokenizer."""
_BATCH = {"tiny": 32, "small": 64, "base": 256, "large": 256}
_LR_UP_TO_SIZE = {128: 3e-3, 256: 1e-3, 512: 3e-4, 1 << 20: 1e-4}
"""By the hidden size."""
_MUON_LR_FACTOR = 2
_STEPS_FOR_FEW_LABELS = 600
_FEWEST_STEPS_PER_EPOCH = 500


def with_preset[C: PretrainConfig](config: C, default: str) -> tuple[C, InitialModel]:
    recipe, made_for = config.recipe_settings, _tokenizer_of_shards(config)
    if default == "large" and (made_for in ENGLISH or "decoder" not in recipe.families):
        default = "base"
    preset = config.preset or default
    if not config.model:
        config = config.with_defaults({"backbone": _backbone(config, preset, made_for)})
    initial = InitialModel(config)
    if initial.config.family not in recipe.families:
        kinds = "an encoder" if "encoder" in recipe.families else "BERT or GPT-2, without --lora"
        raise UserError(f"--recipe {config.recipe} needs {kinds}, and {initial.name} is not one.")
    required = recipe.layout or (None if initial.config.is_encoder else "flat")
    if required and config.layout not in (None, required):
        raise UserError(f"--recipe {config.recipe} from {initial.name} needs --layout {required}.")
    defaults: dict[str, Any] = {
        "preset": preset,
        "layout": required or (initial.spec.layout if initial.spec else "dialog"),
        "batch": _BATCH[preset],
        "valid_examples": 2048,
        "optimizer": "adamw",
        "softmax": "full" if initial.config.family == "decoder" else "sampled",
    }
    config = config.with_defaults(defaults | recipe.defaults(initial.config))
    lr = _learning_rate(initial.config) * (_MUON_LR_FACTOR if config.optimizer == "muon" else 1)
    # Without the generation loss, a tiny model's states collapse at 3e-3.
    lr = lr if recipe.weights.get("generation", 1) else min(lr, 1e-3)
    return config.with_defaults({"lr": lr}), initial


def _backbone(config: PretrainConfig, preset: str, made_for: str | None) -> str:
    """The preset's, unless shards were made for a model of another kind."""
    recipe = config.recipe_settings
    if preset == "large" and "decoder" in recipe.families:
        usual = LARGE
    else:
        usual = BACKBONES[recipe.family][preset.replace("large", "base")]
    if made_for == MULTILINGUAL_TOKENIZER and (usual in ENGLISH or not config.preset):
        return made_for
    is_of_a_preset = made_for in {*ENGLISH, *BACKBONES["gpt2"].values()} and usual != LARGE
    may_follow = not (config.preset or is_of_a_preset)
    return made_for if made_for and may_follow and hub.is_backbone(made_for) else usual


def _tokenizer_of_shards(config: PretrainConfig) -> str | None:
    if not (config.data and is_shards(folder := Location.of(config.data[0]))):
        return None
    manifest = Manifest.read(folder)
    name: str | None = manifest.report.get("made_for") if config.is_task else manifest.tokenizer
    return name


def _learning_rate(backbone: BackboneConfig) -> float:
    lr = next(lr for size, lr in _LR_UP_TO_SIZE.items() if backbone.hidden_size <= size)
    lr = min(lr, 0.08 / backbone.hidden_size) if backbone.hidden_size > 768 else lr
    return max(lr, min(10 * lr, 1e-3)) if backbone.lora_rank else lr


def with_batch_for[C: PretrainConfig](config: C, gpus: int, replies: int) -> C:
    """Each GPU gets the preset's batch, as far as that leaves an epoch enough steps."""
    assert config.batch
    most = max(1, replies // (config.batch * _FEWEST_STEPS_PER_EPOCH))
    return config.model_copy(update={"batch": config.batch * min(gpus, most)})


def with_length[C: PretrainConfig](config: C, replies: int, labeled: int) -> C:
    """Fills in the steps, and what follows from them."""
    assert config.batch
    epochs, fewest, validations = (25, 600, 8) if config.is_task else (3, 150, 4)
    if config.recipe_settings.labeled_only or config.labeled_share == 1:
        # A few labels need many passes. They get no more steps than all the dialogs would.
        fewest = max(fewest, min(_STEPS_FOR_FEW_LABELS, epochs * replies // config.batch))
        replies = labeled
    steps = math.ceil((config.epochs or epochs) * replies / config.batch)
    steps = config.steps or (steps if config.epochs else max(steps, fewest))
    every = min(max(math.ceil(steps / validations), 50), 2000)
    dropout = config.recipe_settings.default_dropout(steps * config.batch / max(replies, 1))
    return config.with_defaults({"steps": steps, "valid_every": every, "dropout": dropout})
