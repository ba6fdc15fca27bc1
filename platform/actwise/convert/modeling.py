"""Transformers' own model, plus `dialog`: the model as it was trained, with all of its parts.

An export holds a copy of this file, and of each one that it imports.
"""

import functools
import json
from pathlib import Path
from typing import Any

import safetensors.torch
from tokenizers import Tokenizer
from transformers import BertModel, GPT2LMHeadModel
from transformers.utils.hub import cached_file

from actwise.inference.dialog_model import DialogModel
from actwise.inference.task_model import dialog_model
from actwise.model.spec import ModelSpec
from actwise.model.weights import from_transformers
from actwise.recipes.base import Recipe as Trained

_HUB_OPTIONS = ("revision", "subfolder", "cache_dir", "token", "local_files_only")


class _WithDialog:
    @classmethod
    def from_pretrained(cls, source: Any, *arguments: Any, **options: Any) -> Any:
        loaded = super().from_pretrained(source, *arguments, **options)  # type: ignore[misc]
        where = {name: options[name] for name in _HUB_OPTIONS if name in options}
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        model.find = functools.partial(cached_file, source, **where)
        return loaded

    def save_pretrained(self: Any, folder: Any, *arguments: Any, **options: Any) -> None:
        """Transformers copies this code by itself, but knows nothing of the other files."""
        super().save_pretrained(folder, *arguments, **options)  # type: ignore[misc]
        for name in ("actwise.json", "actwise.tensors", "tokenizer.json", "tokenizer_config.json"):
            Path(folder, name).write_bytes(Path(self.find(name)).read_bytes())

    @functools.cached_property
    def dialog(self: Any) -> DialogModel:
        fields = json.loads(Path(self.find("actwise.json")).read_bytes())
        del fields["format_version"]
        tokenizer = Tokenizer.from_file(self.find("tokenizer.json"))
        tokenizer.encode_special_tokens = True
        recipe = Trained(ModelSpec.of(fields), None, tokenizer)
        shared = from_transformers(recipe.stack, self.state_dict(), first_token=0)
        others = safetensors.torch.load_file(self.find("actwise.tensors"))
        recipe.load_state_dict({f"stack.{name}": t for name, t in shared.items()} | others)
        return dialog_model(recipe.to(self.device))


class ActwiseBert(_WithDialog, BertModel):  # type: ignore[misc]
    def __init__(self, config: Any) -> None:
        super().__init__(config, add_pooling_layer=False)


class ActwiseGpt2(_WithDialog, GPT2LMHeadModel):  # type: ignore[misc]
    pass
