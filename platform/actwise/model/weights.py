"""The stack's weights under the names that Transformers' BERT and GPT-2 give them."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from actwise.model.backbone import Backbone

Weights = Mapping[str, Tensor]

_BERT = {
    "attention.self.query attention.self.key attention.self.value": "query key_value",
    "attention.output.dense": "out",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "up",
    "output.dense": "down",
    "output.LayerNorm": "norm",
}
_GPT2 = {
    "attn.c_attn": "query key_value",
    "attn.c_proj": "out",
    "ln_1": "attention_norm",
    "mlp.c_fc": "up",
    "mlp.c_proj": "down",
    "ln_2": "norm",
}
_BERT_TOP = {
    "embeddings.word_embeddings.weight": "tokens.weight",
    "embeddings.position_embeddings.weight": "positions.weight",
    "embeddings.token_type_embeddings.weight": "roles.weight",
    "embeddings.LayerNorm.weight": "norm.weight",
    "embeddings.LayerNorm.bias": "norm.bias",
}
_GPT2_TOP = {
    "wte.weight": "tokens.weight",
    "wpe.weight": "positions.weight",
    "ln_f.weight": "norm.weight",
    "ln_f.bias": "norm.bias",
}


def plain_names(stored: Weights) -> dict[str, Tensor]:
    """Without the prefix of a model with a head, or TensorFlow's names for norms."""
    return {
        name.removeprefix("bert.")
        .removeprefix("transformer.")
        .replace(".gamma", ".weight")
        .replace(".beta", ".bias"): tensor
        for name, tensor in stored.items()
    }


def from_transformers(stack: Backbone, stored: Weights, first_token: int) -> dict[str, Tensor]:
    """The head slot starts as the backbone's input for `first_token`."""
    named, own = plain_names(stored), stack.state_dict()
    if "lm_head.weight" in named:  # Of two tied tensors, safetensors may keep either.
        named.setdefault("wte.weight", named["lm_head.weight"])
    weights: dict[str, Tensor] = {}
    for theirs, ours, transposed in _pairs(stack):
        whole = torch.cat([named[name] for name in theirs]).float()
        cuts = [len(own[name]) for name in ours[:-1]]
        weights |= dict(zip(ours, (whole.T if transposed else whole).tensor_split(cuts)))
    weights["slot"] = weights["tokens.weight"][first_token] + weights["positions.weight"][0]
    if stack.config.is_encoder:
        weights["roles.weight"] = weights["roles.weight"][[0, -1]]
        weights["slot"] = weights["slot"] + weights["roles.weight"][0]
    return weights


def to_transformers(stack: Backbone) -> dict[str, Tensor]:
    own = stack.state_dict()
    weights: dict[str, Tensor] = {}
    for theirs, ours, transposed in _pairs(stack):
        whole = torch.cat([own[name] for name in ours])
        parts = (whole.T if transposed else whole).chunk(len(theirs))
        weights |= {name: part.contiguous().clone() for name, part in zip(theirs, parts)}
    return weights


def names_in_transformers(stack: Backbone) -> set[str]:
    """The stack's weights that a Transformers model has a place for."""
    return {name for _, ours, _ in _pairs(stack) for name in ours}


def _pairs(stack: Backbone) -> Iterator[tuple[list[str], list[str], bool]]:
    """Their tensors and ours that hold the same rows, and whether theirs are transposed."""
    top, parts, layers = (
        (_BERT_TOP, _BERT, "encoder.layer") if stack.config.is_encoder else (_GPT2_TOP, _GPT2, "h")
    )
    for theirs, ours in top.items():
        yield [theirs], [ours], False
    for layer in range(stack.config.num_layers):
        for theirs, ours in parts.items():
            for kind in ("weight", "bias"):
                yield (
                    [f"{layers}.{layer}.{name}.{kind}" for name in theirs.split()],
                    [f"layers.{layer}.{name}.{kind}" for name in ours.split()],
                    ".c_" in theirs and kind == "weight",
                )
