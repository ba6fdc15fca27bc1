"""Stacks whose layers also attend to other stacks' states."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actwise.batches.packing import BlockMask, Pack, cross_block_mask
from actwise.model.attention import AttentionMask, attend, attention_dtype
from actwise.model.backbone import Attention, Memory
from actwise.model.hardware.devices import product_dtype, to_device
from actwise.model.spec import BackboneConfig, ModelSpec
from actwise.model.stack import Layer, Stack


@dataclass
class CrossMask:
    """Which of a memory's states each sequence of a pack attends to."""

    block_mask: BlockMask[Tensor]
    rows: Tensor
    """Indices from 1. A sequence with no states gets a zero row, and 0 in `present`."""
    present: Tensor

    @classmethod
    def of(
        cls, queries: Sequence[int], keys: Sequence[int], multiple: int, causal: bool = False
    ) -> CrossMask:
        sizes = np.maximum(keys, 1)
        is_real = np.repeat(np.array(keys) > 0, sizes)
        present = np.repeat(np.array(keys) > 0, queries).astype(np.float32)[:, None]
        block_mask = cross_block_mask(np.array(queries), sizes, causal, multiple)
        rows = torch.from_numpy(is_real.cumsum() * is_real)
        return cls(to_device(block_mask, rows.device), rows, torch.from_numpy(present))


class PackedMemory:
    def __init__(
        self, states: Sequence[Tensor], mask: CrossMask, heads: int, dropout_rate: float
    ) -> None:
        """`states` has an entry for each layer."""
        self.states, self.mask, self.heads, self.dropout_rate = states, mask, heads, dropout_rate
        self.present = mask.present
        dtype = attention_dtype(product_dtype(states[0]), states[0].device, is_deep=False)
        self.attention_mask = AttentionMask.of(mask.block_mask, mask.rows, None, dtype)

    def attention(self, layer: int, key_value: nn.Module, queries: Tensor) -> Tensor:
        rows = with_zero_row(self.states[layer]).index_select(0, self.mask.rows)
        return attend(queries, key_value(rows), self.attention_mask, self.heads, self.dropout_rate)

    def keep(self, rows: Tensor) -> None:
        raise NotImplementedError


def with_zero_row(states: Tensor) -> Tensor:
    return torch.cat([states.new_zeros(1, states.shape[1]), states])


class CrossAttention(nn.Module):
    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.query = nn.Linear(config.hidden_size, config.hidden_size)
        self.key_value = nn.Linear(config.hidden_size, 2 * config.hidden_size)
        self.out = nn.Linear(config.hidden_size, config.hidden_size)
        for part in (self.query, self.key_value, self.out):
            nn.init.normal_(part.weight, std=0.02)
            nn.init.zeros_(part.bias)


def _cross_attend(
    attention: CrossAttention | Layer, memory: Memory, layer: int, x: Tensor
) -> Tensor:
    attended = memory.attention(layer, attention.key_value, attention.query(x))
    output: Tensor = attention.out(attended)
    return output


class CrossStack(Stack):
    """Every layer computes every token."""

    def attentions(self, pack: Pack[Tensor], dropout_rate: float) -> list[Attention]:
        return self.masked_attentions(pack, dropout_rate)

    @property
    def can_flex(self) -> bool:
        """Its rows are not padded to whole tiles."""
        return False

    def run_layers(
        self,
        x: Tensor,
        positions: Tensor,
        attentions: Sequence[Attention],
        rows: Tensor | None,
        dropout_rate: float,
        memories: Sequence[Memory] = (),
    ) -> Tensor:
        for at, (layer, attention) in enumerate(zip(self.layers, attentions)):
            assert isinstance(layer, Layer)
            inputs = at, layer, x, attention, memories, dropout_rate
            x = self.call_layer(self.attention_block, *inputs)
            x = self.call_layer(layer.mlp_block, x, dropout_rate)
        return self.final_norm(x if rows is None else x.index_select(0, rows))

    def attention_block(
        self,
        at: int,
        layer: Layer,
        x: Tensor,
        attention: Attention,
        memories: Sequence[Memory],
        dropout_rate: float,
    ) -> Tensor:
        raise NotImplementedError


class ParallelCrossStack(CrossStack):
    """The mean of self-attention and of an attention to each memory that an example has."""

    def __init__(self, spec: ModelSpec, memories: int) -> None:
        """With 0 `memories`, they all go through the self-attention's weights."""
        super().__init__(spec)
        self.crossings = nn.ModuleList(
            CrossAttention(spec.config) for _ in range(spec.config.num_layers * memories)
        )

    def attention_block(
        self,
        at: int,
        layer: Layer,
        x: Tensor,
        attention: Attention,
        memories: Sequence[Memory],
        dropout_rate: float,
    ) -> Tensor:
        normed = layer.pre_norm(layer.attention_norm, x)
        total = layer.self_attention(normed, attention)
        own: Any = self.crossings[at :: len(self.layers)] or [layer] * len(memories)
        for crossing, memory in zip(own, memories):
            total = total + _cross_attend(crossing, memory, at, normed) * memory.present
        mean = total / (1 + sum(memory.present for memory in memories))
        return layer.residual(layer.attention_norm, x, mean, dropout_rate)

    def copy_attention(self) -> None:
        for at, crossing in enumerate(self.crossings):
            crossing.load_state_dict(self.layers[at % len(self.layers)].state_dict(), strict=False)


class SerialCrossStack(CrossStack):
    """Self-attention, then one cross-attention that goes to each memory in turn."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        config = spec.config
        self.crossings = nn.ModuleList(CrossAttention(config) for _ in self.layers)
        self.crossing_norms = nn.ModuleList(
            nn.LayerNorm(config.hidden_size, config.norm_eps) for _ in self.layers
        )

    def attention_block(
        self,
        at: int,
        layer: Layer,
        x: Tensor,
        attention: Attention,
        memories: Sequence[Memory],
        dropout_rate: float,
    ) -> Tensor:
        own = layer.self_attention(layer.pre_norm(layer.attention_norm, x), attention)
        x = layer.residual(layer.attention_norm, x, own, dropout_rate)
        crossing, norm = self.crossings[at], self.crossing_norms[at]
        assert isinstance(crossing, CrossAttention)
        for memory in memories:
            attended = _cross_attend(crossing, memory, at, layer.pre_norm(norm, x))
            x = torch.where(memory.present > 0, layer.residual(norm, x, attended, dropout_rate), x)
        return x

    def self_attention_states(self, pack: Pack[Tensor], dropout_rate: float) -> list[Tensor]:
        """What each layer's self-attention makes of the pack's embeddings."""
        x = self.embed(pack.tokens, pack.positions, pack.roles, pack.turns, None)
        attention, *_ = self.attentions(pack, dropout_rate)
        layers = [layer for layer in self.layers if isinstance(layer, Layer)]
        return [
            self.attention_block(at, layer, x, attention, (), dropout_rate)
            for at, layer in enumerate(layers)
        ]
