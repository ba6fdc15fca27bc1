"""Transformers' own model, plus `dialog`: the model as it was trained, with all of its parts.

An export holds a copy of this file, and of each one that it imports.
"""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

import safetensors.torch
from tokenizers import Tokenizer
from transformers import BertModel, GPT2LMHeadModel
from transformers.utils.hub import cached_file

from actwise.model.spec import ModelSpec
from actwise.model.weights import from_transformers
from actwise.recipes.base import Recipe as Trained
from actwise.recipes.talking import DialogModel
from actwise.recipes.task_talking import dialog_model


def _dialog(model: Any) -> DialogModel:
    def file(name: str) -> Path:
        return Path(str(cached_file(model.name_or_path, name, revision=model.config._commit_hash)))

    fields = json.loads(file("actwise.json").read_bytes())
    del fields["format_version"]
    tokenizer = Tokenizer.from_file(str(file("tokenizer.json")))
    tokenizer.encode_special_tokens = True
    recipe = Trained(ModelSpec.of(fields), None, tokenizer)
    shared = from_transformers(recipe.stack, model.state_dict(), first_token=0)
    others = safetensors.torch.load_file(file("actwise.safetensors"))
    recipe.load_state_dict({f"stack.{name}": tensor for name, tensor in shared.items()} | others)
    return dialog_model(recipe.to(model.device))


class ActwiseBert(BertModel):
    dialog = functools.cached_property(_dialog)

    def __init__(self, config: Any) -> None:
        super().__init__(config, add_pooling_layer=False)


class ActwiseGpt2(GPT2LMHeadModel):
    dialog = functools.cached_property(_dialog)
