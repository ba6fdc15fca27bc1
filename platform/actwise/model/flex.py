"""Attention over all of a pack's tokens in one FlexAttention call, with no padded blocks."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from actwise.batches.packing import Pack
from actwise.model.attention import bias_for_each_turn
from actwise.model.hardware.devices import TILE, pad_rows
from actwise.model.hardware.kernels import compiled

_KERNEL_OPTIONS: Any = {"IS_DIVISIBLE": True, "BACKEND": "TRITON"}
"""Rows are padded to whole tiles, so the kernel needs no bounds checks."""


@dataclass
class FlexAttention:
    """An `Attention` for training on a GPU. Layers share one."""

    heads: int
    window: int | None
    """A query attends only to keys less than so many positions away."""
    key_ranges: Tensor
    """[queries, 6]: the start and end of three runs of keys. Padding has empty ones."""
    positions: tuple[Tensor, Tensor] | None
    """Of the queries and the keys."""
    turn_features: tuple[Tensor, Tensor] | None
    """Of the queries and the keys. Their product is the bias by turn."""
    tiles: tuple[Tensor, Tensor, Tensor, Tensor]
    """For each tile of queries, how many tiles of keys it reads, and which. Then the reverse."""

    @classmethod
    def of(
        cls,
        pack: Pack[Tensor],
        queries: Tensor | slice,
        heads: int,
        turn_bias: Tensor | None,
        window: int | None,
    ) -> FlexAttention:
        """`queries` picks them among the pack's tokens."""
        key_ranges, key_positions = pad_rows(pack.key_ranges[queries]), pad_rows(pack.positions)
        positions = (pad_rows(pack.positions[queries]), key_positions) if window else None
        features = None
        if turn_bias is not None:
            turn = torch.arange(turn_bias.shape[1], device=turn_bias.device)
            of_queries, of_keys = (
                pad_rows(t)[:, None] == turn for t in (pack.turns[queries], pack.turns)
            )
            by_query_turn = bias_for_each_turn(turn_bias).transpose(0, 1).flatten(1)
            features = of_queries.to(turn_bias.dtype) @ by_query_turn, of_keys
        visible = _visible_tiles(key_ranges, len(key_positions))
        tiles = *_listed(visible), *_listed(visible.T)
        for tensor in (key_ranges, *(positions or ()), *(features or ())):
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        for tensor in tiles:
            torch._dynamo.maybe_mark_dynamic(tensor, list(range(2, tensor.dim())))
        return cls(heads, window, key_ranges, positions, features, tiles)

    def __call__(self, queries: Tensor, keys_values: Tensor) -> Tensor:
        # Outside compiled code, FlexAttention would hold a score for every pair of tokens.
        attend = _attend if torch.compiler.is_compiling() else compiled(_attend)
        return attend(self, queries, keys_values)

    def block_mask(self, queries: int, keys: int) -> BlockMask:
        ranges, positions, window = self.key_ranges, self.positions, self.window

        def is_visible(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            runs = [(key >= ranges[query, at]) & (key < ranges[query, at + 1]) for at in (0, 2, 4)]
            visible = runs[0] | runs[1] | runs[2]
            if positions and window:
                return visible & ((positions[0][query] - positions[1][key]).abs() < window)
            return visible

        key_counts, key_tiles, query_counts, query_tiles = self.tiles
        return BlockMask(
            seq_lengths=(queries, keys),
            kv_num_blocks=key_counts,
            kv_indices=key_tiles,
            full_kv_num_blocks=None,
            full_kv_indices=None,
            q_num_blocks=query_counts,
            q_indices=query_tiles,
            full_q_num_blocks=None,
            full_q_indices=None,
            BLOCK_SIZE=(TILE, TILE),
            mask_mod=is_visible,
        )


def _attend(attention: FlexAttention, queries: Tensor, keys_values: Tensor) -> Tensor:
    size = queries.shape[1] // attention.heads
    q = queries.unflatten(1, (-1, size))
    k, v = keys_values.unflatten(1, (2, -1, size)).unbind(1)
    if attention.turn_features:
        of_queries, of_keys = attention.turn_features
        q = torch.cat(
            [q, of_queries.to(q.dtype).unflatten(1, (attention.heads, -1)) * size**0.5], 2
        )
        k = torch.cat([k, of_keys.to(k.dtype)[:, None].expand(-1, k.shape[1], -1)], 2)
    block_mask = attention.block_mask(len(q), len(k))
    q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
    attended = flex_attention(
        q,
        k,
        v,
        block_mask=block_mask,
        scale=size**-0.5,
        enable_gqa=k.shape[1] != q.shape[1],
        kernel_options=_KERNEL_OPTIONS,
    )
    return attended[0].transpose(0, 1).flatten(1)


def _visible_tiles(key_ranges: Tensor, keys: int) -> Tensor:
    """[query tiles, key tiles]: whether any of the queries attends to any of the keys."""
    starts, ends = key_ranges.long().view(-1, 3 * TILE, 2).unbind(2)
    is_run = (starts < ends).int()
    changes = is_run.new_zeros(len(starts), keys // TILE + 1)
    changes.scatter_add_(1, starts // TILE, is_run).scatter_add_(1, -(-ends // TILE), -is_run)
    return changes.cumsum(1)[:, :-1] > 0


def _listed(visible: Tensor) -> tuple[Tensor, Tensor]:
    """How many of each row's tiles are visible, and the tiles with those first."""
    order = visible.contiguous().to(torch.int8).argsort(dim=1, descending=True, stable=True)
    return visible.sum(1, dtype=torch.int32)[None, None], order.int()[None, None]
