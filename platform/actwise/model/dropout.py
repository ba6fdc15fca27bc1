"""Dropout that is nearly free on a CPU, where drawing a mask costs more than applying it."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

_POOL = 1 << 21


def dropout(x: Tensor, dropout_rate: float) -> Tensor:
    if not dropout_rate:
        return x
    return x * _mask(x, dropout_rate) if x.is_cpu else F.dropout(x, dropout_rate)


def add_dropped(residual: Tensor, x: Tensor, dropout_rate: float) -> Tensor:
    if dropout_rate and x.is_cpu:
        return torch.addcmul(residual, x, _mask(x, dropout_rate))
    return residual + dropout(x, dropout_rate)


def _mask(x: Tensor, dropout_rate: float) -> Tensor:
    """A view into a fixed run of independent draws, at a random offset.

    The elements of one mask are independent, and both views of an example lie in one mask.
    Nothing is drawn per element, and nothing is stored for the backward pass.
    """
    draws = _draws(dropout_rate, x.dtype, max(_POOL, 1 << x.numel().bit_length()) + _POOL)
    offset = int(torch.randint(_POOL, ()))
    return draws[offset : offset + x.numel()].view(x.shape)


@functools.lru_cache(maxsize=8)
def _draws(dropout_rate: float, dtype: torch.dtype, size: int) -> Tensor:
    kept = torch.rand(size, generator=torch.Generator().manual_seed(0)) >= dropout_rate
    return kept.to(dtype).div_(1 - dropout_rate)
