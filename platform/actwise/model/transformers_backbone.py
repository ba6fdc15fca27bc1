"""A backbone that runs Transformers' own model classes on packed tokens.

A pack goes in as one long sequence with explicit positions. The library hands each layer's queries,
keys and values to `_attention`, which applies the pack's mask or the KV cache.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from transformers.initialization import no_init_weights

from actwise.batches.packing import Pack
from actwise.errors import UserError
from actwise.model import lora
from actwise.model.attention import PositionBias, SlidingWindow
from actwise.model.backbone import Attention, Backbone, Memory, copy_fitting
from actwise.model.dropout import dropout
from actwise.model.hardware.kernels import compiled
from actwise.model.spec import ModelSpec

_IMPLEMENTATION = "actwise"


class _Pass(NamedTuple):
    """One call of the model."""

    attentions: Sequence[Attention]
    dropout_rate: float
    is_compiled: bool


def _run_layer(
    layer: nn.Module, number: int, *inputs: Any, actwise_pass: _Pass, **options: Any
) -> Any:
    """A layer's forward, given only its own attention, so that all layers share compiled code."""
    attentions, dropout_rate, is_compiled = actwise_pass
    forward = compiled(type(layer).forward, 1) if is_compiled else type(layer).forward
    return forward(layer, *inputs, actwise_layer=(attentions[number], dropout_rate), **options)


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any
) -> tuple[Tensor, None]:
    """[1, heads, tokens, size] → [1, tokens, heads, size]

    Dropout is on the attended values alone, so that a model without any still gives two views, and
    attention keeps its fused kernel.
    """
    attention, dropout_rate = options["actwise_layer"]
    if (scale := options["scaling"] * query.shape[-1] ** 0.5) != 1:
        query = query * scale
    query, key, value = (x.squeeze(0).transpose(0, 1).to(value.dtype) for x in (query, key, value))
    attended = attention(query.flatten(1), torch.cat([key, value], 1).flatten(1))
    return dropout(attended.to(value.dtype), dropout_rate).view(1, *query.shape), None


transformers.AttentionInterface.register(_IMPLEMENTATION, _attention)


class TransformersBackbone(Backbone):
    """Its pre-trained weights are left unwritten until `take`, so they take no memory before."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        config, given = spec.config, spec.config.transformers
        assert given
        with no_init_weights():
            self.model = _empty_model(given | {"vocab_size": config.vocab_size})
        layers = next(m for m in self.model.modules() if isinstance(m, nn.ModuleList))
        for number, layer in enumerate(layers):
            layer.forward = functools.partial(_run_layer, layer, number)
        self.lm_head = None
        if not (config.is_encoder or given["tie_word_embeddings"]):
            self.lm_head = nn.Parameter(torch.empty_like(self.tokens.weight))
        for table in self.tables():
            table.data[given["vocab_size"] :].normal_(std=0.02)
        self.add_dialog_inputs(spec, std=0.0)
        matrices = (w for w in self.model.parameters() if w.dim() == 2)
        embeddings = (m.weight for m in self.model.modules() if isinstance(m, nn.Embedding))
        self._layer_weights = sum(map(torch.numel, matrices)) - sum(map(torch.numel, embeddings))
        self.marker_offsets: nn.Parameter | None = None
        if config.lora_rank:
            self._add_adapters(config.lora_rank)

    def _add_adapters(self, rank: int) -> None:
        lora.add_adapters(self.model, rank)
        for table in self.tables():
            table.requires_grad_(False)
        if markers := self.config.vocab_size - self.config.first_marker:
            sizes = len(self.tables()), markers, self.config.hidden_size
            self.marker_offsets = nn.Parameter(torch.zeros(sizes))

    def share_frozen_weights(self, other: TransformersBackbone) -> None:
        """This backbone then is a second adapter on the other's weights."""
        for name, weight in other.named_parameters():
            if not weight.requires_grad:
                owner, _, leaf = name.rpartition(".")
                setattr(self.get_submodule(owner), leaf, weight)

    @property
    def tokens(self) -> nn.Embedding:  # type: ignore[override]
        table: nn.Embedding = self.model.get_input_embeddings()
        return table

    @property
    def _embedding_scale(self) -> float:
        """Gemma's embedding module multiplies its rows."""
        return float(getattr(self.tokens, "scalar_embed_scale", 1))

    def tables(self) -> list[nn.Parameter]:
        return super().tables() + ([] if self.lm_head is None else [self.lm_head])

    def output_table(self) -> Tensor:
        table, offsets = self.tables()[-1], self.marker_offsets
        return table if offsets is None else lora.with_offsets(table, offsets[-1])

    def embed(
        self, tokens: Tensor, positions: Tensor, roles: Tensor, turns: Tensor, added: Tensor | None
    ) -> Tensor:
        self.tokens.sparse = self.sparse_gradients and tokens.is_cpu
        x = self.tokens(tokens.clamp(min=0))
        if self.marker_offsets is not None:
            rows = (tokens - self.config.first_marker + 1).clamp(min=0)  # Row 0 is for text.
            offsets = F.pad(self.marker_offsets[0], (0, 0, 1, 0))
            x = x + F.embedding(rows, offsets) * self._embedding_scale
        return self.with_dialog_inputs(x, tokens, roles, turns, added)

    def attentions(self, pack: Pack[Tensor], dropout_rate: float) -> list[Attention]:
        return super().attentions(pack, 0.0)

    @property
    def can_flex(self) -> bool:
        return self.token_prior.is_cuda

    def run_layers(
        self,
        x: Tensor,
        positions: Tensor,
        attentions: Sequence[Attention],
        output_indices: Tensor | None,
        dropout_rate: float,
        memories: Sequence[Memory] = (),
    ) -> Tensor:
        positions = positions + self.config.first_position
        this_pass = _Pass(attentions, dropout_rate, self.kernels.compiled_layers)
        states = self._run_model(x[None], positions[None], this_pass)
        return states[0] if output_indices is None else states[0].index_select(0, output_indices)

    def _run_model(self, x: Tensor, positions: Tensor, this_pass: _Pass) -> Tensor:
        if self.recomputes and not self.model.is_gradient_checkpointing:
            self.model.gradient_checkpointing_enable({"use_reentrant": False})
        output = self.model(inputs_embeds=x, position_ids=positions, actwise_pass=this_pass)
        states: Tensor = output.last_hidden_state
        return states

    def position_bias(self, layer: int, max_position: int) -> PositionBias | None:
        size = self.config.windows and self.config.windows[layer]
        return SlidingWindow(size) if size and size <= max_position else None

    def take(self, stored: Mapping[str, Tensor]) -> None:
        """The layers only point to the stored tensors, which lie in a mapped file. Whoever trains
        them makes the copies, on the device and in the partition that it needs."""
        weights = {lora.plain_name(name): weight for name, weight in self.named_parameters()}
        layers = {id(w) for w in self.model.parameters()} - {*map(id, self.tables())}
        for name in [name for name in weights if id(weights[name]) in layers and name in stored]:
            weights.pop(name).data = stored[name]
        copy_fitting(weights, stored)

    def pretrained_weights(
        self, stored: Mapping[str, Tensor], first_token: int
    ) -> dict[str, Tensor]:
        prefix = f"{self.model.base_model_prefix}."
        named = {
            "model."
            + name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): t
            for name, t in stored.items()
        }
        own = {lora.plain_name(name): weight for name, weight in self.named_parameters()}
        table = next(name for name, weight in own.items() if weight is self.tokens.weight)
        if "lm_head.weight" in stored:  # Of two tied tensors, safetensors may keep either.
            named.setdefault(table, named.setdefault("lm_head", stored["lm_head.weight"]))
        for name, weight in own.items():
            is_needed = name.startswith(("model.", "lm_head")) and not lora.is_adapter(name)
            if is_needed and (name not in named or named[name].shape[1:] != weight.shape[1:]):
                raise UserError(f"The backbone's {name} is missing, or differs from its config.")
        return named | {"slot": named[table][first_token].float() * self._embedding_scale}

    def to_transformers(self) -> dict[str, Tensor]:
        """Under the names of the causal LM class for a decoder, and of the base class otherwise."""
        assert not self.config.lora_rank
        prefix = "" if self.config.is_encoder else f"{self.model.base_model_prefix}."
        weights = {prefix + name: tensor for name, tensor in self.model.state_dict().items()}
        return weights if self.lm_head is None else weights | {"lm_head.weight": self.lm_head.data}

    def layer_flops(self, pack: Pack[Tensor]) -> int:
        config, passes = self.config, 4 if self.config.lora_rank else 6
        attention = 12 * config.num_heads * config.head_size * config.num_layers
        return passes * self._layer_weights * len(pack.tokens) + attention * pack.attended_pairs[0]


class MpnetBackbone(TransformersBackbone):
    """MPNet's layers predate the attention interface, so their parts are called from here."""

    @property
    def can_flex(self) -> bool:
        return False

    def position_bias(self, layer: int, max_position: int) -> PositionBias:
        return self._relative_bias

    def shared_weights(self) -> list[nn.Parameter]:
        return [*super().shared_weights(), self.model.encoder.relative_attention_bias.weight]

    def _relative_bias(self, distances: Tensor) -> Tensor:
        encoder = self.model.encoder
        buckets = encoder.relative_position_bucket(distances[:, 0])
        return F.embedding(buckets, encoder.relative_attention_bias.weight).permute(0, 3, 1, 2)

    def _run_model(self, x: Tensor, positions: Tensor, this_pass: _Pass) -> Tensor:
        x = self.model.embeddings(position_ids=positions, inputs_embeds=x)
        for layer, attention in zip(self.model.encoder.layer, this_pass.attentions):
            x = self.call_layer(self._run_layer, layer, x, attention, this_pass.dropout_rate)
        return x

    def _run_layer(self, layer: Any, x: Tensor, attention: Attention, rate: float) -> Tensor:
        own, size = layer.attention.attn, self.config.head_size
        q, k, v = (of(x).unflatten(2, (-1, size)).transpose(1, 2) for of in (own.q, own.k, own.v))
        attended, _ = _attention(own, q, k, v, scaling=size**-0.5, actwise_layer=(attention, rate))
        x = layer.attention.LayerNorm(x + own.o(attended.flatten(2)))
        states: Tensor = layer.output(layer.intermediate(x), x)
        return states


def new_transformers_backbone(spec: ModelSpec) -> TransformersBackbone:
    is_mpnet = spec.config.transformers and spec.config.transformers["model_type"] == "mpnet"
    return MpnetBackbone(spec) if is_mpnet else TransformersBackbone(spec)


def _empty_model(given: Mapping[str, Any]) -> Any:
    """In fp32, without dropout, a cache or a pooler."""
    rates = {name: 0.0 for name in given if "dropout" in name or name.endswith("pdrop")}
    config = transformers.AutoConfig.for_model(**{**given, **rates, "use_cache": False})
    model = transformers.AutoModel.from_config(config, dtype=torch.float32)
    model.config._attn_implementation = _IMPLEMENTATION
    if hasattr(model, "pooler"):
        model.pooler = None
    return model
