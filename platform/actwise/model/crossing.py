"""A stack whose layers also attend to other stacks' states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from actwise.batches.packing import Pack, Plan, cross_plan
from actwise.model.attention import Sight, attend
from actwise.model.cache import Past, hiding, padded
from actwise.model.devices import product_dtype
from actwise.model.spec import ModelSpec, Shape
from actwise.model.stack import Layer, Look, Memory, Stack


@dataclass
class Reach:
    """Which of a memory's rows each passage of a pack sees."""

    plan: Plan[Any]
    rows: Any
    """Counted from 1. A passage with no rows is given row 0, and `present` discounts it."""
    present: Any

    @classmethod
    def of(
        cls, queries: Sequence[int], keys: Sequence[int], granule: int, causal: bool = False
    ) -> Reach:
        sizes = np.maximum(keys, 1)
        is_real = np.repeat(np.array(keys) > 0, sizes)
        present = np.repeat(np.array(keys) > 0, queries).astype(np.float32)[:, None]
        return cls(
            cross_plan(np.array(queries), sizes, causal, granule),
            is_real.cumsum() * is_real,
            present,
        )


class PackedMemory:
    def __init__(self, states: Sequence[Tensor], reach: Reach, heads: int, rate: float) -> None:
        """`states` has an entry for each layer."""
        self.states, self.reach, self.heads, self.rate = states, reach, heads, rate
        self.present = reach.present
        self.sight = Sight.of(reach.plan, reach.rows, None, product_dtype(states[0]))

    def look(self, layer: int, key_value: nn.Module, queries: Tensor) -> Tensor:
        rows = _after_a_blank(self.states[layer]).index_select(0, self.reach.rows)
        return attend(queries, key_value(rows), self.sight, self.heads, self.rate)

    def keep(self, rows: Tensor) -> None:
        raise NotImplementedError


class CachedMemory:
    """For one query from each sequence. With `room`, `newest` is added before each look."""

    def __init__(
        self, states: Sequence[Tensor], keys: Sequence[int], heads: int, room: int = 0
    ) -> None:
        self.states, self.heads = states, heads
        rows, real = padded(list(keys), states[0].device, at_least=1)
        self.present = real.any(1, keepdim=True).float()
        real[:, 0] = True
        self.rows, self.bias = (rows + 1) * self.present.long(), hiding(real, room)
        self.pasts: dict[int, Past] = {}
        self.newest: Tensor | None = None

    def look(self, layer: int, key_value: nn.Module, queries: Tensor) -> Tensor:
        if layer not in self.pasts:
            keys_values = key_value(_after_a_blank(self.states[layer]))
            self.pasts[layer] = Past(keys_values, self.rows, self.bias, self.heads)
        return self.pasts[layer](queries, None if self.newest is None else key_value(self.newest))

    def keep(self, rows: Tensor) -> None:
        self.present = self.present[rows]
        for past in self.pasts.values():
            past.keep(rows)


def _after_a_blank(states: Tensor) -> Tensor:
    return torch.cat([states.new_zeros(1, states.shape[1]), states])


class Attention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.query = nn.Linear(shape.width, shape.width)
        self.key_value = nn.Linear(shape.width, 2 * shape.width)
        self.out = nn.Linear(shape.width, shape.width)
        for part in (self.query, self.key_value, self.out):
            nn.init.normal_(part.weight, std=0.02)
            nn.init.zeros_(part.bias)


def _glance(attention: Attention | Layer, memory: Memory, layer: int, x: Tensor) -> Tensor:
    seen: Tensor = attention.out(memory.look(layer, attention.key_value, attention.query(x)))
    return seen


class CrossStack(Stack):
    """Every layer computes every row."""

    def looks(self, pack: Pack[Tensor], rate: float) -> list[Look]:
        return [self.look(pack, pack.inner, rate)] * len(self.layers)

    def through(
        self,
        x: Tensor,
        looks: Sequence[Look],
        rows: Tensor | None,
        rate: float,
        memories: Sequence[Memory] = (),
    ) -> Tensor:
        for at, (layer, look) in enumerate(zip(self.layers, looks)):
            assert isinstance(layer, Layer)
            x = layer.feed(self.attending(at, layer, x, look, memories, rate), rate)
        return self.finish(x if rows is None else x.index_select(0, rows))

    def attending(
        self, at: int, layer: Layer, x: Tensor, look: Look, memories: Sequence[Memory], rate: float
    ) -> Tensor:
        raise NotImplementedError


class SideBySide(CrossStack):
    """The mean of self-attention and of an attention to each memory that an example has."""

    def __init__(self, spec: ModelSpec, memories: int) -> None:
        """With 0 `memories`, they all go through the self-attention's weights."""
        super().__init__(spec)
        self.crossings = nn.ModuleList(
            Attention(spec.shape) for _ in range(spec.shape.layers * memories)
        )

    def attending(
        self, at: int, layer: Layer, x: Tensor, look: Look, memories: Sequence[Memory], rate: float
    ) -> Tensor:
        seen = layer.before(layer.attention_norm, x)
        total = layer.own_attention(seen, look)
        own: Any = self.crossings[at :: len(self.layers)] or [layer] * len(memories)
        for attention, memory in zip(own, memories):
            total = total + _glance(attention, memory, at, seen) * memory.present
        mean = total / (1 + sum(memory.present for memory in memories))
        return layer.after(layer.attention_norm, x, mean, rate)

    def copy_attention(self) -> None:
        for at, crossing in enumerate(self.crossings):
            crossing.load_state_dict(self.layers[at % len(self.layers)].state_dict(), strict=False)


class InTurn(CrossStack):
    """Self-attention, then one cross-attention that goes to each memory in turn."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        shape = spec.shape
        self.crossings = nn.ModuleList(Attention(shape) for _ in self.layers)
        self.crossing_norms = nn.ModuleList(
            nn.LayerNorm(shape.width, shape.norm_eps) for _ in self.layers
        )

    def attending(
        self, at: int, layer: Layer, x: Tensor, look: Look, memories: Sequence[Memory], rate: float
    ) -> Tensor:
        own = layer.own_attention(layer.before(layer.attention_norm, x), look)
        x = layer.after(layer.attention_norm, x, own, rate)
        attention, norm = self.crossings[at], self.crossing_norms[at]
        assert isinstance(attention, Attention)
        for memory in memories:
            seen = _glance(attention, memory, at, layer.before(norm, x))
            x = torch.where(memory.present > 0, layer.after(norm, x, seen, rate), x)
        return x

    def self_attended(self, pack: Pack[Tensor], rate: float) -> list[Tensor]:
        """What each layer's self-attention makes of the pack's embeddings."""
        x = self.embed(pack.tokens, pack.positions, pack.roles, pack.turns, None)
        look = self.look(pack, pack.inner, rate)
        layers = [layer for layer in self.layers if isinstance(layer, Layer)]
        return [self.attending(at, layer, x, look, (), rate) for at, layer in enumerate(layers)]
