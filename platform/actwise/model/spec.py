"""What a stored model says about itself."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

from actwise.batches.layouts import Limits

FORMAT_VERSION = 1
SPEC, WEIGHTS, TOKENIZER = "model.json", "model.safetensors", "tokenizer.json"


@dataclass(frozen=True)
class Shape:
    vocabulary: int
    width: int
    layers: int
    heads: int
    hidden: int
    positions: int = 512
    norm_eps: float = 1e-12
    family: str = "bert"
    """`bert` normalises after each block, and `gpt2` before it."""


@dataclass(frozen=True)
class ModelSpec:
    recipe: str
    layout: str
    shape: Shape
    acts: list[str]
    bos: int
    eos: int
    tokenizer_fingerprint: str
    limits: Limits = field(default_factory=Limits)
    options: dict[str, Any] = field(default_factory=dict)
    """The recipe's own settings."""
    outputs: list[int] | None = None
    """The tokens that the model can write, if not all. The first stands for any other."""
    has_token_prior: bool = False
    """Whether the tokens' frequencies are added to the logits, so no weight need learn them."""

    @classmethod
    def of(cls, fields: dict[str, Any]) -> ModelSpec:
        parts: dict[str, Any] = {
            "shape": Shape(**fields["shape"]),
            "limits": Limits(**fields.get("limits", {})),
        }
        return cls(**fields | parts)

    def to_json(self) -> bytes:
        return json.dumps({"format_version": FORMAT_VERSION} | dataclasses.asdict(self)).encode()
