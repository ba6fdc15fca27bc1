"""The KV cache of sequences that grow a token at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actwise.batches.packing import Pack, TokenSequence, length, pack
from actwise.generation.prefixes import PrefixCache
from actwise.model.attention import PositionBias, fused_attention
from actwise.model.backbone import Attention, Backbone, Memory
from actwise.model.cross_attention import with_zero_row
from actwise.model.hardware.devices import padding_multiple, product_dtype, to_device


class LayerCache:
    """One attention's keys and values, padded, with room for more."""

    def __init__(
        self,
        keys_values: Tensor,
        rows: Tensor,
        bias: Tensor,
        head_size: int,
        by_position: tuple[PositionBias, Tensor] | None = None,
    ) -> None:
        """`rows` [sequences, keys] picks from `keys_values`. `bias` [sequences, 1 or heads, 1,
        keys + room] hides the padding. `by_position` has the positions of all those keys."""
        self.bias, (count, self.used) = bias.to(keys_values.dtype), rows.shape
        self.by_position, kv_heads = by_position, keys_values.shape[1] // (2 * head_size)
        self.kept = keys_values.new_empty(2, count, kv_heads, bias.shape[-1], head_size)
        picked = keys_values.index_select(0, rows.flatten())
        self.kept[..., : self.used, :] = picked.view(
            count, self.used, 2, kv_heads, head_size
        ).permute(2, 0, 3, 1, 4)

    def __call__(self, queries: Tensor, keys_values: Tensor | None = None) -> Tensor:
        _, count, kv_heads, _, size = self.kept.shape
        if keys_values is not None:
            self.kept[..., self.used, :] = keys_values.view(count, 2, -1, size).transpose(0, 1)
            self.used += 1
        (keys, values), bias = self.kept[..., : self.used, :], self.bias[..., : self.used]
        if self.by_position:
            position_bias, positions = self.by_position
            distances = positions[:, : self.used] - positions[:, self.used - 1, None]
            bias = bias + position_bias(distances[:, None, None]).to(bias.dtype)
        grouped = queries.reshape(count, kv_heads, -1, size)  # A key head's queries are its rows.
        return fused_attention(grouped, keys, values, bias).reshape(count, -1)

    def keep(self, rows: Tensor) -> None:
        """Only rows that change their place are copied, unless there are more than before."""
        used = self.kept[..., : self.used, :]
        moved = places = torch.arange(len(rows), device=rows.device)
        if len(rows) > used.shape[1]:
            self.kept = used.new_empty(2, len(rows), *self.kept.shape[2:])
        else:
            self.kept, moved = self.kept[:, : len(rows)], places[rows != places]
        self.kept[:, moved, :, : self.used] = used[:, rows[moved]]
        self.bias = self.bias[rows]
        if self.by_position:
            self.by_position = self.by_position[0], self.by_position[1][rows]


def padded_indices(
    lengths: Sequence[int], device: torch.device, at_least: int = 0
) -> tuple[Tensor, Tensor]:
    """For consecutive runs of rows: [runs, longest] of their rows, and of which are real."""
    sizes = torch.tensor(lengths, device=device)[:, None]
    across = torch.arange(max(at_least, *lengths), device=device)
    return sizes.cumsum(0) - sizes + across.minimum(sizes - 1), across < sizes


def additive_mask(seen: Tensor, max_new_tokens: int = 0) -> Tensor:
    return F.pad(torch.where(seen, 0.0, -math.inf), (0, max_new_tokens))[:, None, None]


class DecodingState:
    """Sequences that end in a causal segment, which goes on for up to `max_new_tokens` tokens."""

    def __init__(
        self,
        stack: Backbone,
        sequences: Sequence[TokenSequence],
        max_new_tokens: int,
        added: Callable[[Pack[Tensor]], Tensor | None] = lambda pack: None,
        memories: Sequence[Memory] = (),
        prefixes: PrefixCache | None = None,
    ) -> None:
        self.memories = memories
        self.stack, device = stack, stack.slot.device
        self.head = stack.head().to(product_dtype(stack.slot))  # Else autocast copies it each step.
        self.head_bias = stack.head_bias().to(self.head.dtype)
        sequences = list(map(_with_last_output, sequences))
        known = [prefixes.known(sequence) if prefixes else [] for sequence in sequences]
        if prefixes:
            sequences = [
                _with_new_outputs(sequence, len(some)) for sequence, some in zip(sequences, known)
            ]
        packed = to_device(pack(sequences, ["new", "last"], padding_multiple(device)), device)
        last, vectors = packed.output_indices[-len(sequences) :], added(packed)
        self.inputs = [column[last] for column in (packed.positions, packed.roles, packed.turns)]
        self.added = None if vectors is None else vectors[last]

        rows, real = padded_indices([length(sequence) for sequence in sequences], device)
        sights = [(p[-1].prefix_length, length(p[:-1]) - p[-1].lookback) for p in sequences]
        prefix, own = torch.tensor(sights, device=device).T[..., None]
        across = torch.arange(rows.shape[1], device=device)
        bias = additive_mask(real & ((across < prefix) | (across >= own)), max_new_tokens)
        if (table := stack.bias_by_turn()) is not None:
            ages = F.pad(packed.turns[last, None] - packed.turns[rows], (0, max_new_tokens))
            bias = bias + table[:, ages.clamp(min=0)].transpose(0, 1)[:, :, None]
        to_come = packed.positions[last, None] + torch.arange(1, max_new_tokens + 1, device=device)
        positions = torch.cat([packed.positions[rows], to_come], 1)
        self.layer_caches: list[LayerCache] = []
        layers: list[Tensor] = []

        def caching(attention: Attention) -> Attention:
            def kept(queries: Tensor, keys_values: Tensor) -> Tensor:
                if prefixes:
                    earlier = [segment[len(layers)] for some in known for segment in some]
                    keys_values = _with_earlier(keys_values, earlier, packed)
                    layers.append(keys_values)
                reach = packed.max_position + max_new_tokens
                position_bias = stack.position_bias(len(self.layer_caches), reach)
                by_position = (position_bias, positions) if position_bias else None
                self.layer_caches.append(
                    LayerCache(keys_values, rows, bias, stack.config.head_size, by_position)
                )
                return attention(queries, keys_values)

            return kept

        if not prefixes:
            attentions = [caching(attention) for attention in stack.attentions(packed, 0.0)]
            self.states: Tensor = stack(packed, 0.0, vectors, attentions, memories)["last"]
            return
        inputs = (packed.tokens, packed.positions, packed.roles, packed.turns)
        x = stack.embed(*inputs, vectors)[packed.output_indices]
        attentions = list(map(caching, stack.masked_attentions(packed, 0.0, outputs_only=True)))
        new_positions = packed.positions[packed.output_indices]
        self.states = stack.run_layers(x, new_positions, attentions, None, 0.0)[-len(sequences) :]
        prefixes.keep(sequences, layers)

    def logits(self) -> Tensor:
        return torch.addmm(self.head_bias, self.states.to(self.head.dtype), self.head.T)

    def feed(self, tokens: Tensor) -> None:
        positions, roles, turns = self.inputs
        x = self.stack.embed(tokens, positions.add_(1), roles, turns, self.added)
        self.states = self.stack.run_layers(
            x, positions, self.layer_caches, None, 0.0, self.memories
        )

    def keep(self, rows: Tensor) -> None:
        self.inputs = [column[rows] for column in self.inputs]
        self.added = None if self.added is None else self.added[rows]
        for layer_cache in self.layer_caches:
            layer_cache.keep(rows)
        for memory in self.memories:
            memory.keep(rows)


class CachedMemory:
    """For one query from each sequence. `newest`, once set, is appended before each attention."""

    def __init__(
        self, states: Sequence[Tensor], keys: Sequence[int], heads: int, max_new_tokens: int = 0
    ) -> None:
        self.states, self.heads = states, heads
        rows, real = padded_indices(list(keys), states[0].device, at_least=1)
        self.present = real.any(1, keepdim=True).float()
        real[:, 0] = True
        self.rows, self.bias = (rows + 1) * self.present.long(), additive_mask(real, max_new_tokens)
        self.layer_caches: dict[int, LayerCache] = {}
        self.newest: Tensor | None = None

    def attention(self, layer: int, key_value: nn.Module, queries: Tensor) -> Tensor:
        if layer not in self.layer_caches:
            keys_values = key_value(with_zero_row(self.states[layer]))
            size = queries.shape[1] // self.heads
            self.layer_caches[layer] = LayerCache(keys_values, self.rows, self.bias, size)
        return self.layer_caches[layer](
            queries, None if self.newest is None else key_value(self.newest)
        )

    def keep(self, rows: Tensor) -> None:
        self.present = self.present[rows]
        for layer_cache in self.layer_caches.values():
            layer_cache.keep(rows)


def _with_new_outputs(sequence: TokenSequence, known: int) -> TokenSequence:
    """The sequence with every segment an output that is not among the first, `known` ones."""
    return [
        *sequence[:known],
        *(s._replace(output="new") for s in sequence[known:-1]),
        sequence[-1],
    ]


def _with_earlier(new: Tensor, earlier: list[Tensor], packed: Pack[Tensor]) -> Tensor:
    """The keys and values of all tokens, from those of the output tokens and of the others."""
    whole = new.new_empty(len(packed.tokens), new.shape[1]).index_copy_(
        0, packed.output_indices, new
    )
    is_earlier = torch.ones_like(packed.tokens, dtype=torch.bool)
    whole[is_earlier.index_fill_(0, packed.output_indices, False)] = torch.cat([new[:0], *earlier])
    return whole


def _with_last_output(sequence: TokenSequence) -> TokenSequence:
    """The sequence with its last token as its only output."""
    *earlier, end = (segment._replace(output=None, is_shared=False) for segment in sequence)
    before = len(end.tokens) - 1
    last = end._replace(
        tokens=np.asarray(end.tokens[before:]),
        first_position=end.first_position + before,
        lookback=end.lookback + before,
        output="last",
    )
    return [*earlier, end._replace(tokens=end.tokens[:before]), last]
