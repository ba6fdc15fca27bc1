"""Dropout that is nearly free. Drawing a mask costs more than applying it, so draws are reused."""

import functools

import torch
from torch import Tensor

_POOL = 1 << 21
_HALF = 1 << 31


def dropout(x: Tensor, dropout_rate: float) -> Tensor:
    if not dropout_rate:
        return x
    return x * _view_of_pool(x, dropout_rate) if _is_eager_cpu(x) else _hashed(x, dropout_rate)


def add_dropped(residual: Tensor, x: Tensor, dropout_rate: float) -> Tensor:
    if dropout_rate and _is_eager_cpu(x):
        return torch.addcmul(residual, x, _view_of_pool(x, dropout_rate))
    return residual + dropout(x, dropout_rate)


def _is_eager_cpu(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


def _view_of_pool(x: Tensor, dropout_rate: float) -> Tensor:
    """A view into a fixed run of independent draws, at a random offset.

    The elements of one mask are independent, and both views of an example lie in one mask.
    Nothing is drawn per element, and nothing is stored for the backward pass.
    """
    draws = _draws(dropout_rate, x.dtype, max(_POOL, 1 << x.numel().bit_length()) + _POOL)
    offset = int(torch.randint(_POOL, ()))
    return draws[offset : offset + x.numel()].view(x.shape)


def _hashed(x: Tensor, dropout_rate: float) -> Tensor:
    """Multiply-shift hashing of one draw for each row and one for each column.

    A compiled layer fuses this one product, and takes it again in the backward pass.
    """
    of_rows, of_columns = (
        torch.randint(-_HALF, _HALF, size, dtype=torch.int32, device=x.device)
        for size in ((len(x), 1), (x.shape[1],))
    )
    is_kept = (of_rows | 1) * of_columns >= int((2 * dropout_rate - 1) * _HALF)
    return torch.where(is_kept, x / (1 - dropout_rate), 0)


@functools.lru_cache(maxsize=8)
def _draws(dropout_rate: float, dtype: torch.dtype, size: int) -> Tensor:
    kept = torch.rand(size, generator=torch.Generator().manual_seed(0)) >= dropout_rate
    return kept.to(dtype).div_(1 - dropout_rate)
