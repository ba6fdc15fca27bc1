"""Sequences that grow a token at a time, with the keys and values of their past kept."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from actwise.batches.packing import Pack, Passage, length, pack
from actwise.model.devices import granule, product_dtype, to_device
from actwise.model.prefixes import PrefixCache
from actwise.model.stack import Look, Memory, Stack


class Past:
    """One attention's keys and values, padded, with room for more."""

    def __init__(self, keys_values: Tensor, rows: Tensor, bias: Tensor, heads: int) -> None:
        """`rows` [sequences, keys] picks from `keys_values`. `bias` [sequences, 1 or heads, 1,
        keys + room] hides the padding."""
        self.bias, (count, self.used) = bias.to(keys_values.dtype), rows.shape
        size = keys_values.shape[1] // 2 // heads
        self.kept = keys_values.new_empty(2, count, heads, bias.shape[-1], size)
        picked = keys_values.index_select(0, rows.flatten()).view(count, self.used, 2, heads, size)
        self.kept[..., : self.used, :] = picked.permute(2, 0, 3, 1, 4)

    def __call__(self, queries: Tensor, keys_values: Tensor | None = None) -> Tensor:
        _, count, heads, _, size = self.kept.shape
        if keys_values is not None:
            self.kept[..., self.used, :] = keys_values.view(count, 2, heads, size).transpose(0, 1)
            self.used += 1
        keys, values = self.kept[..., : self.used, :]
        return F.scaled_dot_product_attention(
            queries.view(count, heads, 1, size), keys, values, self.bias[..., : self.used]
        ).reshape(count, -1)

    def keep(self, rows: Tensor) -> None:
        used = self.kept[..., : self.used, :]
        self.kept = used.new_empty(2, len(rows), *self.kept.shape[2:])
        self.kept[..., : self.used, :] = used.index_select(1, rows)
        self.bias = self.bias[rows]


def padded(
    lengths: Sequence[int], device: torch.device, at_least: int = 0
) -> tuple[Tensor, Tensor]:
    """For consecutive runs of rows: [runs, longest] of their rows, and of which are real."""
    sizes = torch.tensor(lengths, device=device)[:, None]
    across = torch.arange(max(at_least, *lengths), device=device)
    return sizes.cumsum(0) - sizes + across.minimum(sizes - 1), across < sizes


def hiding(seen: Tensor, room: int = 0) -> Tensor:
    return F.pad(torch.where(seen, 0.0, -math.inf), (0, room))[:, None, None]


class Cached:
    """Passages that end in a causal segment, which goes on for up to `room` tokens."""

    def __init__(
        self,
        stack: Stack,
        passages: Sequence[Passage],
        room: int,
        added: Callable[[Pack[Tensor]], Tensor | None] = lambda pack: None,
        memories: Sequence[Memory] = (),
        prefixes: PrefixCache | None = None,
    ) -> None:
        self.memories = memories
        self.stack, device = stack, stack.slot.device
        self.head = stack.head().to(product_dtype(stack.slot))  # Else autocast copies it each step.
        self.head_bias = stack.head_bias()
        passages = list(map(_last_read, passages))
        known = [prefixes.known(passage) if prefixes else [] for passage in passages]
        if prefixes:
            passages = [_new_read(passage, len(some)) for passage, some in zip(passages, known)]
        packed = to_device(pack(passages, ["new", "last"], granule(device)), device)
        last, vectors = packed.read_rows[-len(passages) :], added(packed)
        self.inputs = [column[last] for column in (packed.positions, packed.roles, packed.turns)]
        self.added = None if vectors is None else vectors[last]

        rows, real = padded([length(passage) for passage in passages], device)
        sights = [(p[-1].sees, length(p[:-1]) - p[-1].sees_back) for p in passages]
        prefix, own = torch.tensor(sights, device=device).T[..., None]
        across = torch.arange(rows.shape[1], device=device)
        bias = hiding(real & ((across < prefix) | (across >= own)), room)
        if (table := stack.bias_by_turn()) is not None:
            ages = F.pad(packed.turns[last, None] - packed.turns[rows], (0, room))
            bias = bias + table[:, ages.clamp(min=0)].transpose(0, 1)[:, :, None]
        self.pasts: list[Past] = []
        layers: list[Tensor] = []

        def keeping(look: Look) -> Look:
            def kept(queries: Tensor, keys_values: Tensor) -> Tensor:
                if prefixes:
                    earlier = [segment[len(layers)] for some in known for segment in some]
                    keys_values = _with_earlier(keys_values, earlier, packed)
                    layers.append(keys_values)
                self.pasts.append(Past(keys_values, rows, bias, stack.shape.heads))
                return look(queries, keys_values)

            return kept

        if not prefixes:
            looks = [keeping(look) for look in stack.looks(packed, 0.0)]
            self.states: Tensor = stack(packed, 0.0, vectors, looks, memories)["last"]
            return
        inputs = (packed.tokens, packed.positions, packed.roles, packed.turns)
        x = stack.embed(*inputs, vectors)[packed.read_rows]
        looks = [keeping(stack.look(packed, packed.last, 0.0))] * stack.shape.layers
        self.states = stack.through(x, looks, None, 0.0)[-len(passages) :]
        prefixes.keep(passages, layers)

    def logits(self) -> Tensor:
        return torch.addmm(self.head_bias, self.states, self.head.T)

    def feed(self, tokens: Tensor) -> None:
        positions, roles, turns = self.inputs
        x = self.stack.embed(tokens, positions.add_(1), roles, turns, self.added)
        self.states = self.stack.through(x, self.pasts, None, 0.0, self.memories)

    def keep(self, rows: Tensor) -> None:
        self.inputs = [column[rows] for column in self.inputs]
        self.added = None if self.added is None else self.added[rows]
        for past in self.pasts:
            past.keep(rows)
        for memory in self.memories:
            memory.keep(rows)


def _new_read(passage: Passage, known: int) -> Passage:
    """The passage with every segment read that is not among the first, `known` ones."""
    return [*passage[:known], *(s._replace(read="new") for s in passage[known:-1]), passage[-1]]


def _with_earlier(new: Tensor, earlier: list[Tensor], packed: Pack[Tensor]) -> Tensor:
    """The keys and values of all rows, from those of the read rows and of the others."""
    whole = new.new_empty(len(packed.tokens), new.shape[1]).index_copy_(0, packed.read_rows, new)
    is_earlier = torch.ones_like(packed.tokens, dtype=torch.bool)
    whole[is_earlier.index_fill_(0, packed.read_rows, False)] = torch.cat([new[:0], *earlier])
    return whole


def _last_read(passage: Passage) -> Passage:
    """The passage with its last row, and no other, read."""
    *earlier, end = (segment._replace(read=None) for segment in passage)
    before = len(end.tokens) - 1
    last = end._replace(
        tokens=np.asarray(end.tokens[before:]),
        first_position=end.first_position + before,
        sees_back=end.sees_back + before,
        read="last",
    )
    return [*earlier, end._replace(tokens=end.tokens[:before]), last]
