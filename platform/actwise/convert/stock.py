"""A backbone that Transformers' own classes run, as a folder that needs no code of ours."""

from typing import Any

import torch

from actwise.model.files import in_files, write_tensors
from actwise.model.spec import WEIGHTS, shard_name
from actwise.model.transformers_backbone import TransformersBackbone
from actwise.recipes.base import Recipe
from actwise.storage import Location

_SPECIAL_TOKENS = {
    "cls": ("[CLS]", "<s>"),
    "sep": ("[SEP]", "</s>"),
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "mask": ("[MASK]", "<mask>"),
}


def write_stock(recipe: Recipe, folder: Location) -> dict[str, Any]:
    """Writes the weights and the tokenizer's settings, and returns the model's configuration."""
    stack, spec = recipe.stack, recipe.spec
    assert isinstance(stack, TransformersBackbone) and spec.config.transformers and recipe.tokenizer
    weights = stack.to_transformers()
    groups = list(in_files((name, tensor.numel()) for name, tensor in weights.items()))
    files = {shard_name(WEIGHTS, at, len(groups)): names for at, names in enumerate(groups)}
    for file, names in files.items():
        write_tensors({name: weights[name] for name in names}, folder / file)
    if len(files) > 1:
        size = sum(tensor.nbytes for tensor in weights.values())
        places = {name: file for file, names in files.items() for name in names}
        index = {"metadata": {"total_size": size}, "weight_map": places}
        (folder / f"{WEIGHTS}.index.json").write_json(index)
    (folder / "tokenizer_config.json").write_json(_tokenizer_config(recipe))
    name = type(stack.model).__name__
    if not spec.config.is_encoder:
        name = "GPT2LMHeadModel" if name == "GPT2Model" else name.replace("TextModel", "Model")
        name = name if name.endswith("HeadModel") else name.removesuffix("Model") + "ForCausalLM"
        (folder / "generation_config.json").write_json(_generation_config(recipe))
    dtype = "bfloat16" if stack.slot.dtype == torch.bfloat16 else "float32"
    own = {"vocab_size": spec.config.vocab_size, "architectures": [name], "dtype": dtype}
    return spec.config.transformers | own


def _tokenizer_config(recipe: Recipe) -> dict[str, Any]:
    assert recipe.tokenizer
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": recipe.spec.config.max_positions,
    }
    if template := recipe.spec.chat_template:
        return config | template.special_tokens | {"chat_template": template.source}
    known = recipe.tokenizer.get_vocab()
    return config | {
        f"{role}_token": token
        for role, some in _SPECIAL_TOKENS.items()
        for token in some
        if token in known
    }


def _generation_config(recipe: Recipe) -> dict[str, Any]:
    """Decoding as actwise does by default."""
    eos = recipe.spec.eos
    return {
        "eos_token_id": eos,
        "pad_token_id": eos,
        "max_new_tokens": recipe.spec.limits.utterance,
        "suppress_tokens": sorted(set(Recipe.suppressed_tokens.func(recipe)) - {eos}),  # type: ignore[attr-defined]
    }
