"""What a stored model says about itself."""

import dataclasses
import json
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from actwise.batches.chat_template import ChatTemplate
from actwise.batches.layouts import LAYOUTS, ChatLayout, Layout, Limits

if TYPE_CHECKING:
    from actwise.storage import Location

FORMAT_VERSION = 1
SPEC, WEIGHTS, TOKENIZER = "model.json", "model.safetensors", "tokenizer.json"


def weight_files(folder: Location, name: str = WEIGHTS) -> list[Location]:
    """The file of this name, or else the shards `STEM-00001-of-00003.safetensors` and so on."""
    stem = name.removesuffix(".safetensors")
    files = (
        f for f in folder.children() if re.fullmatch(rf"{stem}-\d+-of-\d+\.safetensors", f.name)
    )
    return list(files) or [folder / name]


def shard_name(name: str, number: int, count: int) -> str:
    """For the file with this number, counted from 0."""
    return name if count == 1 else name.replace(".", f"-{number + 1:05}-of-{count:05}.")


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
    """`bert` or `gpt2` for the native stack, and else `encoder` or `decoder`."""
    transformers: dict[str, Any] | None = None
    """The configuration of a model that Transformers' own classes run."""
    table_name: str = "tokens.weight"
    """Of the input embeddings, within the backbone."""
    windows: list[int | None] | None = None
    """For each layer: a query attends only to keys less than so many positions away."""
    has_rotary_positions: bool = False
    first_position: int = 0
    """RoBERTa's positions start after the padding token's."""
    lora_rank: int | None = None
    first_marker: int = 0
    """Under LoRA, the tokens from here on are the only ones whose embeddings are trained."""

    @property
    def is_encoder(self) -> bool:
        """Whether it was pre-trained with bidirectional attention."""
        return self.family in ("bert", "encoder")

    @property
    def is_deep(self) -> bool:
        """Whether enough layers share each shape of attention to repay a kernel's planning."""
        return self.num_layers >= 16

    @property
    def head_size(self) -> int:
        return (self.transformers or {}).get("head_dim") or self.hidden_size // self.num_heads

    @property
    def kv_size(self) -> int:
        """Of one token's keys in one layer."""
        heads = (self.transformers or {}).get("num_key_value_heads") or self.num_heads
        return heads * self.head_size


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
    chat_template: ChatTemplate | None = None

    @classmethod
    def read(cls, folder: Location) -> ModelSpec:
        return cls.of((folder / SPEC).read_record(FORMAT_VERSION))

    @classmethod
    def of(cls, stored: dict[str, Any]) -> ModelSpec:
        fields, names = dict(stored), {old: name for name, old in _STORED_NAMES.items()}
        config = BackboneConfig(**{names.get(k, k): v for k, v in fields.pop("shape").items()})
        if template := fields.get("chat_template"):
            fields["chat_template"] = ChatTemplate(**template)
        return cls(config=config, limits=Limits(**fields.pop("limits", {})), **fields)

    def to_json(self) -> bytes:
        fields = dataclasses.asdict(self)
        fields["shape"] = {_STORED_NAMES.get(k, k): v for k, v in fields.pop("config").items()}
        return json.dumps({"format_version": FORMAT_VERSION} | fields).encode()

    def make_layout(self) -> Layout:
        if self.layout == "flat" and (template := self.chat_template):
            return ChatLayout(template.reply_header[-1], self.eos, self.limits, template=template)
        is_running = self.layout == "flat" or self.config.has_rotary_positions
        return LAYOUTS[self.layout](self.bos, self.eos, self.limits, is_running)

    def with_changes(self, vocab_size: int = 0, **options: Any) -> ModelSpec:
        """With these options added, and with at least `vocab_size` tokens."""
        config = dataclasses.replace(
            self.config, vocab_size=max(self.config.vocab_size, vocab_size)
        )
        return dataclasses.replace(self, config=config, options=self.options | options)
