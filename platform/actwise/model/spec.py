"""What a stored model says about itself."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from actwise.batches.layouts import Limits

if TYPE_CHECKING:
    from actwise.storage import Location

FORMAT_VERSION = 1
SPEC, WEIGHTS, TOKENIZER = "model.json", "model.safetensors", "tokenizer.json"


_STORED_NAMES = {
    "vocab_size": "vocabulary",
    "hidden_size": "width",
    "num_layers": "layers",
    "num_heads": "heads",
    "intermediate_size": "hidden",
    "max_positions": "positions",
}


@dataclass(frozen=True)
class BackboneConfig:
    vocab_size: int
    hidden_size: int
    num_layers: int
    num_heads: int
    intermediate_size: int
    max_positions: int = 512
    norm_eps: float = 1e-12
    family: str = "bert"

    @property
    def is_encoder(self) -> bool:
        """Whether it was pre-trained with bidirectional attention."""
        return self.family == "bert"


@dataclass(frozen=True)
class ModelSpec:
    recipe: str
    layout: str
    config: BackboneConfig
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
    def read(cls, folder: Location) -> ModelSpec:
        return cls.of((folder / SPEC).read_record(FORMAT_VERSION))

    @classmethod
    def of(cls, stored: dict[str, Any]) -> ModelSpec:
        fields, names = dict(stored), {old: name for name, old in _STORED_NAMES.items()}
        config = BackboneConfig(**{names.get(k, k): v for k, v in fields.pop("shape").items()})
        return cls(config=config, limits=Limits(**fields.pop("limits", {})), **fields)

    def to_json(self) -> bytes:
        fields = dataclasses.asdict(self)
        fields["shape"] = {_STORED_NAMES.get(k, k): v for k, v in fields.pop("config").items()}
        return json.dumps({"format_version": FORMAT_VERSION} | fields).encode()

    def with_changes(self, vocab_size: int = 0, **options: Any) -> ModelSpec:
        """With these options added, and with at least `vocab_size` tokens."""
        config = dataclasses.replace(
            self.config, vocab_size=max(self.config.vocab_size, vocab_size)
        )
        return dataclasses.replace(self, config=config, options=self.options | options)
