"""Attention over packed rows. Who sees whom is data, so no layout needs code here."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from actwise.batches.packing import Block, Plan
from actwise.model.dropout import dropout

_F = TypeVar("_F")


def _without_cpu_autocast(function: _F) -> _F:
    return cast(_F, torch.autocast("cpu", enabled=False)(function))


@dataclass
class Sight:
    """A `Plan` on the device, with an additive mask for each block. Layers share one."""

    blocks: list[Block]
    queries: Tensor
    keys: Tensor
    places: Tensor
    biases: list[list[Tensor]]
    """For each band of each block: [passages, 1 or heads, queries, keys]"""

    @classmethod
    @_without_cpu_autocast
    def of(
        cls, plan: Plan[Tensor], turns: Tensor, turn_bias: Tensor | None, dtype: torch.dtype
    ) -> Sight:
        """`turn_bias` [heads, distances] is added by how many turns back a key lies."""
        sights = plan.sight.split([b.passages * b.queries for b in plan.blocks], dim=1)
        key_turns = turns[plan.keys].split([b.passages * b.keys for b in plan.blocks])
        biases, dtype = [], _fast_dtype(dtype, turns.device)
        for block, sight, key_turn in zip(plan.blocks, sights, key_turns):
            sight = sight.reshape(4, block.passages, 1, block.queries, 1)
            key_turn = key_turn.view(block.passages, 1, 1, block.keys)
            biases.append(
                [
                    _bias(sight[..., rows, :], key_turn[..., :keys], turn_bias, dtype)
                    for rows, keys in block.bands
                ]
            )
        return cls(plan.blocks, plan.queries, plan.keys, plan.places, biases)


def _fast_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """A CPU builds a bf16 kernel for each new shape, which takes longer than attention's many
    small products do in fp32."""
    return torch.float32 if device.type == "cpu" and dtype == torch.bfloat16 else dtype


def _bias(sight: Tensor, key_turn: Tensor, turn_bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    prefix, start, end, turn = sight
    key = torch.arange(key_turn.shape[-1], device=sight.device)
    seen = (key < prefix) | ((key >= start) & (key < end))
    bias = torch.where(seen, 0.0, -math.inf).to(dtype)
    return bias if turn_bias is None else bias + _by_distance(turn_bias, turn, key_turn)


def _by_distance(table: Tensor, query_turn: Tensor, key_turn: Tensor) -> Tensor:
    """`table[:, query_turn - key_turn]` as products, whose gradient is far cheaper than a
    look-up's and is summed in a fixed order."""
    turn = torch.arange(table.shape[1], device=table.device)
    between = table @ ((turn[:, None] - turn).flatten() == turn[:, None]).to(table.dtype)
    queries, keys = (query_turn == turn).to(table.dtype), (key_turn == turn[:, None])
    return queries @ between.view(-1, len(turn), len(turn)) @ keys.to(table.dtype)


@_without_cpu_autocast
def attend(queries: Tensor, keys_values: Tensor, sight: Sight, heads: int, rate: float) -> Tensor:
    """[queries, width] and [rows, 2 x width] → [queries, width]"""
    size = queries.shape[1] // heads
    blocks, dtype = sight.blocks, _fast_dtype(queries.dtype, queries.device)
    queries, keys_values = queries.to(dtype), keys_values.to(dtype)
    qs = queries.index_select(0, sight.queries).split([b.passages * b.queries for b in blocks])
    kvs = keys_values.index_select(0, sight.keys).split([b.passages * b.keys for b in blocks])
    kernel = _stepwise if rate and queries.is_cpu else F.scaled_dot_product_attention
    outputs = []
    for block, q, kv, biases in zip(blocks, qs, kvs, sight.biases):
        q = q.view(block.passages, block.queries, heads, size).transpose(1, 2)
        k, v = (x.transpose(1, 2) for x in kv.view(block.passages, -1, 2, heads, size).unbind(2))
        bands = [
            kernel(q[:, :, rows], k[:, :, :keys], v[:, :, :keys], bias, rate).transpose(1, 2)
            for (rows, keys), bias in zip(block.bands, biases)
        ]
        outputs.append(torch.cat(bands, 1).flatten(0, 1))
    places = F.pad(sight.places, (0, len(queries) - len(sight.places)))  # As the rows are padded.
    return torch.cat(outputs).flatten(1).index_select(0, places)


def _stepwise(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, rate: float) -> Tensor:
    """PyTorch's fused CPU kernel has no dropout, and its fallback draws masks slowly."""
    scores = (q * q.shape[-1] ** -0.5) @ k.contiguous().transpose(2, 3)
    return dropout(scores.add_(bias).softmax(-1), rate) @ v
