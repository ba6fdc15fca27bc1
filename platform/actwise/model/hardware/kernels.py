"""The ways to compute a training step's layers. They differ in speed, and not in result."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor


@dataclass(frozen=True)
class Kernels:
    flex_attention: bool = False
    """One FlexAttention call over all of a pack's tokens, in place of padded blocks."""
    compiled_layers: bool = False

    def __str__(self) -> str:
        attention = "FlexAttention" if self.flex_attention else "padded attention"
        return f"{attention} in {'compiled' if self.compiled_layers else 'eager'} layers"


PLAIN = Kernels()


@functools.cache
def compiled[Function: Callable[..., Any]](function: Function, token_dim: int = 0) -> Function:
    """Compiled once for any number of tokens, which is this dimension of its tensor arguments."""
    # With PyTorch's own random draws, a compiled layer drops the same units as an eager one.
    fast = torch.compile(function, options={"fallback_random": True})

    def call(*arguments: Any, **keywords: Any) -> Any:
        for argument in (*arguments, *keywords.values()):
            for part in argument if isinstance(argument, tuple) else [argument]:
                if isinstance(part, Tensor) and part.dim() > token_dim:
                    torch._dynamo.maybe_mark_dynamic(part, token_dim)
        return fast(*arguments, **keywords)

    return cast(Function, call)
