"""The tied vocabulary head, with the logits of only a few rows in memory at a time."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from actwise.model.devices import product_dtype

CPU_ROWS, GPU_ROWS = 512, 8192
_ALIGN = 64  # Products with rows of odd length run at half speed, on CPUs and GPUs alike.


def summed_nll(states: Tensor, table: Tensor, labels: Tensor) -> Tensor:
    """`cross_entropy(states @ table.T, labels, reduction="sum")`"""
    train = torch.is_grad_enabled()
    nll: Tensor = _SummedNll.apply(states, table, labels, train)  # type: ignore[no-untyped-call]
    return nll


def token_nll(
    states: Tensor, table: Tensor, labels: Tensor, barred: Tensor | None = None
) -> Tensor:
    """Each row's own loss, among the rows of the table that are not `barred`.

    Training on it keeps all the logits, which `summed_nll` does not.
    """
    step, losses = CPU_ROWS if states.is_cpu else GPU_ROWS, []
    table = table.to(product_dtype(states))
    for chunk, label in zip(states.split(step), labels.split(step)):
        logits = (chunk @ table.T).float()
        logits = logits if barred is None else logits.index_fill_(1, barred, -torch.inf)
        losses.append(F.cross_entropy(logits, label, reduction="none"))
    return torch.cat(losses)


class _SummedNll(torch.autograd.Function):
    """A sum's gradient is known up to a factor, so it is taken while the logits are at hand."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, table: Tensor, labels: Tensor, train: bool) -> Tensor:
        dtype, size = product_dtype(states), len(table)
        rows = states.to(dtype)
        words = torch.cat([table.to(dtype), rows.new_zeros(-size % _ALIGN, table.shape[1])])
        nll = states.new_zeros((), dtype=torch.float32)
        states_grad, table_grad = torch.empty_like(states), table
        step = CPU_ROWS if states.is_cpu else GPU_ROWS
        for first in range(0, max(len(rows), 1), step):  # No rows still give a gradient, of zeros.
            chunk, label = rows[first : first + step], labels[first : first + step, None]
            logits = chunk @ words.T
            logits[:, size:] = -torch.inf
            p = torch.softmax(logits, -1, out=logits)  # It sums in fp32 whatever the type.
            right = p.gather(1, label).float()
            wrong = 1 - right
            if p.dtype != torch.float32:  # bf16 rounds any probability above 0.998 to 1.
                wrong = p.scatter_(1, label, 0).sum(1, keepdim=True).float()
                right = torch.where(right > 0.5, 1 - wrong, right)
            nll -= right.clamp(min=torch.finfo(p.dtype).tiny).log().sum()
            if train:
                logits_grad = p.scatter_(1, label, -wrong.to(p.dtype))
                states_grad[first : first + step] = logits_grad @ words
                part = logits_grad.T @ chunk
                table_grad = table_grad.add_(part) if first else part.to(table.dtype)
        ctx.gradients = states_grad, table_grad[:size]
        return nll

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, Tensor, None, None]:
        states_grad, table_grad = ctx.gradients
        del ctx.gradients
        return states_grad.mul_(scale), table_grad.mul_(scale), None, None
