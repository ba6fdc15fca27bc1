"""What a stored model says about itself."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass

from actwise.storage import Location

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


@dataclass(frozen=True)
class ModelSpec:
    recipe: str
    layout: str
    shape: Shape
    acts: list[str]
    bos: int
    eos: int
    tokenizer_fingerprint: str

    @classmethod
    def read(cls, folder: Location) -> ModelSpec:
        fields = (folder / SPEC).read_record(FORMAT_VERSION)
        return cls(shape=Shape(**fields.pop("shape")), **fields)

    def to_json(self) -> bytes:
        fields = {"format_version": FORMAT_VERSION} | dataclasses.asdict(self)
        return json.dumps(fields, indent=2).encode()
