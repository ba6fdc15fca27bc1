"""Attention over packed tokens. The mask comes with the pack, so no layout needs code here."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from actwise.batches.packing import AttentionBlock, BlockMask
from actwise.model.dropout import dropout

_MOST_EXPLICIT_KEYS = 1024
"""Explicit attention keeps its probabilities for the backward pass."""
_WITHOUT_CUDNN = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
"""cuDNN, which PyTorch prefers on an H100, plans anew for each shape of a masked attention."""
PositionBias = Callable[[Tensor], Tensor]
"""From each key's position less its query's, [sequences, 1, queries, keys], to an additive bias."""


@dataclass(frozen=True)
class SlidingWindow:
    """A `PositionBias` that hides the keys that are at least `size` positions away."""

    size: int

    def __call__(self, distances: Tensor) -> Tensor:
        return torch.where(distances.abs() < self.size, 0.0, -math.inf)


def _without_cpu_autocast[Function](function: Function) -> Function:
    return cast(Function, torch.autocast("cpu", enabled=False)(function))


@dataclass
class AttentionMask:
    """A `BlockMask` on the device, with an additive mask for each block. Layers share one."""

    blocks: list[AttentionBlock]
    queries: Tensor
    keys: Tensor
    padded_indices: Tensor
    biases: list[list[Tensor]]
    """For each band of each block: [sequences, 1 or heads, queries, keys]"""

    @classmethod
    @_without_cpu_autocast
    def of(
        cls,
        block_mask: BlockMask[Tensor],
        turns: Tensor,
        turn_bias: Tensor | None,
        dtype: torch.dtype,
        positions: Tensor | None = None,
        position_bias: PositionBias | None = None,
    ) -> AttentionMask:
        """`turn_bias` [heads, distances] is added by how many turns back a key lies."""
        ranges = block_mask.ranges.split(
            [b.sequences * b.queries for b in block_mask.blocks], dim=1
        )
        inputs = torch.stack([turns, turns if positions is None else positions])
        of_keys = inputs[:, block_mask.keys].split(
            [b.sequences * b.keys for b in block_mask.blocks], dim=1
        )
        biases = []
        for block, own, key in zip(block_mask.blocks, ranges, of_keys):
            own = own.reshape(5, block.sequences, 1, block.queries, 1)
            key = key.reshape(2, block.sequences, 1, 1, block.keys)
            biases.append(
                [
                    _bias(own[..., rows, :], key[..., :keys], turn_bias, position_bias).to(dtype)
                    for rows, keys in block.bands
                ]
            )
        return cls(
            block_mask.blocks,
            block_mask.queries,
            block_mask.keys,
            block_mask.padded_indices,
            biases,
        )


def attention_dtype(dtype: torch.dtype, device: torch.device, is_deep: bool) -> torch.dtype:
    """A CPU builds a bf16 kernel for each new shape. That pays only if many layers then use it."""
    return torch.float32 if device.type == "cpu" and not is_deep else dtype


def _bias(
    ranges: Tensor, of_keys: Tensor, turn_bias: Tensor | None, position_bias: PositionBias | None
) -> Tensor:
    (prefix, start, end, turn, position), (key_turn, key_position) = ranges, of_keys
    key = torch.arange(key_turn.shape[-1], device=ranges.device)
    bias = torch.where((key < prefix) | ((key >= start) & (key < end)), 0.0, -math.inf)
    if position_bias:
        bias = bias + position_bias(key_position - position)
    return bias if turn_bias is None else bias + _by_distance(turn_bias, turn, key_turn)


def _by_distance(table: Tensor, query_turn: Tensor, key_turn: Tensor) -> Tensor:
    """`table[:, query_turn - key_turn]` as products, whose gradient is far cheaper than a
    look-up's and is summed in a fixed order."""
    turn = torch.arange(table.shape[1], device=table.device)
    queries, keys = (query_turn == turn).to(table.dtype), (key_turn == turn[:, None])
    return queries @ bias_for_each_turn(table) @ keys.to(table.dtype)


def bias_for_each_turn(table: Tensor) -> Tensor:
    """[heads, distances] → [heads, the query's turn, the key's turn]"""
    turn = torch.arange(table.shape[1], device=table.device)
    between = table @ ((turn[:, None] - turn).flatten() == turn[:, None]).to(table.dtype)
    return between.view(-1, len(turn), len(turn))


@_without_cpu_autocast
def attend(
    queries: Tensor, keys_values: Tensor, mask: AttentionMask, heads: int, dropout_rate: float
) -> Tensor:
    """[queries, heads x size] and [tokens, 2 x key heads x size] → [queries, heads x size]"""
    size = queries.shape[1] // heads
    kv_heads = keys_values.shape[1] // (2 * size)
    blocks, dtype = mask.blocks, mask.biases[0][0].dtype
    queries, keys_values = queries.to(dtype), keys_values.to(dtype)
    qs = queries.index_select(0, mask.queries).split([b.sequences * b.queries for b in blocks])
    kvs = keys_values.index_select(0, mask.keys).split([b.sequences * b.keys for b in blocks])
    outputs = []
    for block, q, kv, biases in zip(blocks, qs, kvs, mask.biases):
        q = q.view(block.sequences, block.queries, heads, size).transpose(1, 2)
        k, v = kv.view(block.sequences, -1, 2, kv_heads, size).transpose(1, 3).unbind(2)
        is_short_bf16 = dtype == torch.bfloat16 and block.keys <= _MOST_EXPLICIT_KEYS
        is_explicit = queries.is_cpu and (dropout_rate or biases[0].requires_grad or is_short_bf16)
        kernel = _explicit_attention if is_explicit else fused_attention
        bands = [
            kernel(q[:, :, rows], k[:, :, :keys], v[:, :, :keys], bias, dropout_rate).transpose(
                1, 2
            )
            for (rows, keys), bias in zip(block.bands, biases)
        ]
        outputs.append(torch.cat(bands, 1).flatten(0, 1))
    places = F.pad(
        mask.padded_indices, (0, len(queries) - len(mask.padded_indices))
    )  # As the rows are padded.
    return torch.cat(outputs).flatten(1).index_select(0, places)


def fused_attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor, dropout_rate: float = 0.0
) -> Tensor:
    groups = q.shape[1] // k.shape[1]
    if groups > 1 and not q.is_cpu:  # The GPU kernel that takes a mask has no grouped heads.
        k, v, groups = k.repeat_interleave(groups, 1), v.repeat_interleave(groups, 1), 1
    with contextlib.nullcontext() if q.is_cpu else sdpa_kernel(_WITHOUT_CUDNN):
        return F.scaled_dot_product_attention(q, k, v, bias, dropout_rate, enable_gqa=groups > 1)


def _explicit_attention(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor, dropout_rate: float
) -> Tensor:
    """PyTorch's fused CPU kernel has no dropout or bias gradient, and is half as fast in bf16."""
    grouped = (q * q.shape[-1] ** -0.5).reshape(*k.shape[:2], -1, q.shape[-1])
    scores = (grouped @ k.contiguous().transpose(2, 3)).view(*q.shape[:3], -1)
    probabilities = dropout((scores + bias).softmax(-1), dropout_rate)
    return (probabilities.view(*grouped.shape[:3], -1) @ v).view(q.shape)
