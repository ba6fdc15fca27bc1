"""Loads a Transformers BERT model's weights into the stack."""

from collections.abc import Mapping

import torch
from torch import Tensor

from actwise.model.stack import Stack

_LAYER_PARTS = {
    "query": ["attention.self.query"],
    "key_value": ["attention.self.key", "attention.self.value"],
    "out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
    "norm": ["output.LayerNorm"],
}


def load_bert(stack: Stack, stored: Mapping[str, Tensor], cls_token: int) -> None:
    """The head slot starts as BERT's own first input. Turn weights stay as they were drawn."""
    bert = {
        name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in stored.items()
    }
    tokens, positions, roles = (
        bert[f"embeddings.{table}_embeddings.weight"]
        for table in ("word", "position", "token_type")
    )
    weights = {
        "tokens.weight": tokens,
        "positions.weight": positions,
        "roles.weight": roles[[0, -1]],
        "slot": tokens[cls_token] + positions[0] + roles[0],
    }
    for kind in ("weight", "bias"):
        weights[f"norm.{kind}"] = bert[f"embeddings.LayerNorm.{kind}"]
        for layer in range(len(stack.layers)):
            for ours, theirs in _LAYER_PARTS.items():
                parts = [bert[f"encoder.layer.{layer}.{part}.{kind}"] for part in theirs]
                weights[f"layers.{layer}.{ours}.{kind}"] = torch.cat(parts)
    stack.load_state_dict(stack.state_dict() | weights)
