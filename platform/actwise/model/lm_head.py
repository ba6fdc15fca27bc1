"""The vocabulary head, with the logits of only a few rows in memory at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from actwise.model.hardware.devices import pad_rows, product_dtype
from actwise.shards.turn import Ints

CPU_ROWS, GPU_ROWS = 512, 8192
_ALIGN = 64  # Products with rows of odd length run at half speed, on CPUs and GPUs alike.
_FREQUENT, _RARE, _UNSEEN = 2048, 1024, 256
"""How many tokens of each kind a sampled softmax has."""


class Candidates(NamedTuple):
    """The tokens of one step's sampled softmax."""

    tokens: Tensor
    log_weights: Tensor
    """The log of how many tokens each stands for."""
    trained: int
    """Later candidates are absent from the corpus, and get no gradient."""
    columns: Tensor
    """[vocabulary]: each token's place among the candidates, or -1."""


class VocabularySampler:
    """Every frequent token, and a stratified sample of the others that changes with each step.

    Under a full softmax, Adam pushes all the tokens that a corpus lacks the same way at full
    speed, until their vectors are nearly equal. Here they keep the backbone's.
    """

    def __init__(self, counts: Ints, device: torch.device) -> None:
        """`counts` says how often each token of the vocabulary occurs."""
        by_count = torch.from_numpy(np.argsort(-counts, kind="stable")).to(device)
        seen = int(np.count_nonzero(counts))
        self._groups = by_count.tensor_split([min(_FREQUENT, seen), seen])

    @staticmethod
    def pays(vocabulary: int) -> bool:
        return vocabulary > 2 * (_FREQUENT + _RARE + _UNSEEN)

    def candidates(self, step: int) -> Candidates:
        tokens, log_weights = [], []
        for group, size in zip(self._groups, (_FREQUENT, _RARE, _UNSEEN)):
            stride = max(1, math.ceil(len(group) / size))
            tokens.append(group[step % stride :: stride])
            log_weights.append(torch.full_like(tokens[-1], math.log(stride), dtype=torch.float32))
        chosen = torch.cat(tokens)
        columns = chosen.new_full((sum(map(len, self._groups)),), -1)
        columns[chosen] = torch.arange(len(chosen), device=chosen.device)
        return Candidates(chosen, torch.cat(log_weights), len(chosen) - len(tokens[-1]), columns)


def summed_nll(states: Tensor, table: Tensor, labels: Tensor, bias: Tensor) -> Tensor:
    """`cross_entropy(states @ table.T + bias, labels, reduction="sum")`, for a fixed bias."""
    return _apply(states, table, labels, None, bias)


def sampled_nll(
    states: Tensor, table: Tensor, labels: Tensor, bias: Tensor, candidates: Candidates
) -> Tensor:
    """An estimate of `summed_nll`, in which each label competes with the candidates alone."""
    tokens, trained = candidates.tokens, candidates.trained
    rows = table.index_select(0, torch.cat([labels, tokens[:trained]]))
    label_logits = (states * rows[: len(labels)]).sum(1) + bias[labels]
    rivals = torch.cat([rows[len(labels) :], table.detach()[tokens[trained:]]])
    rivals_bias = bias[tokens] + candidates.log_weights
    return _apply(states, rivals, candidates.columns[labels], label_logits, rivals_bias)


def token_nll(
    states: Tensor, table: Tensor, labels: Tensor, bias: Tensor, suppressed: Tensor | None = None
) -> Tensor:
    """Each row's own loss, among the rows of the table that are not `suppressed`.

    Training on it keeps all the logits, which `summed_nll` does not.
    """
    step, losses = CPU_ROWS if states.is_cpu else GPU_ROWS, []
    table = table.to(product_dtype(states))
    for chunk, label in zip(states.split(step), labels.split(step)):
        logits = (chunk @ table.T).float() + bias
        logits = logits if suppressed is None else logits.index_fill_(1, suppressed, -torch.inf)
        losses.append(F.cross_entropy(logits, label, reduction="none"))
    return torch.cat(losses)


def _apply(*arguments: Tensor | None) -> Tensor:
    nll: Tensor = _SummedNll.apply(*arguments, torch.is_grad_enabled())
    return nll


class _SummedNll(torch.autograd.Function):
    """A sum's gradient is known up to a factor, so it is taken while the logits are at hand.

    Each label's logit is moved from its column, if it has one, to a spare column of the padding.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        table: Tensor,
        columns: Tensor,
        label_logits: Tensor | None,
        bias: Tensor,
        train: bool,
    ) -> Tensor:
        dtype, size = product_dtype(states), len(table)
        rows, padding = pad_rows(states.to(dtype)), _ALIGN - size % _ALIGN
        words = torch.cat([table.to(dtype), rows.new_zeros(padding, table.shape[1])])
        bias = F.pad(bias.to(dtype), (0, padding), value=-torch.inf)
        columns = torch.where(columns < 0, size, columns)[:, None]
        nll = states.new_zeros((), dtype=torch.float32)
        states_grad, table_grad = torch.empty_like(states), table
        labels_grad = torch.empty(len(states), device=rows.device)
        step, trains_table = CPU_ROWS if states.is_cpu else GPU_ROWS, ctx.needs_input_grad[1]
        for first in range(0, max(len(states), 1), step):  # No rows still give a gradient of 0.
            some = slice(first, first + step)
            padded = torch.addmm(bias, rows[some], words.T)
            logits = padded[: len(states) - first]
            own = (
                logits.gather(1, columns[some])[:, 0]
                if label_logits is None
                else label_logits[some]
            )
            logits.scatter_(1, columns[some], -torch.inf)
            logits[:, size] = own
            p = torch.softmax(logits, -1, out=logits)  # It sums in fp32 whatever the type.
            right = p[:, size].to(torch.float32, copy=True)
            wrong = 1 - right
            if p.dtype != torch.float32:  # bf16 rounds any probability above 0.998 to 1.
                wrong = p[:, :size].sum(1).float()
                right = torch.where(right > 0.5, 1 - wrong, right)
            nll -= right.clamp(min=torch.finfo(p.dtype).tiny).log().sum()
            if train:
                labels_grad[some] = -wrong
                if label_logits is None:
                    p.scatter_(1, columns[some], -wrong[:, None].to(p.dtype))
                padded[len(p) :] = 0
                states_grad[some] = (padded @ words)[: len(p)]
            if train and trains_table:
                part = padded.T @ rows[some]
                table_grad = table_grad.add_(part) if first else part.to(table.dtype)
        ctx.gradients = (
            states_grad,
            table_grad[:size] if trains_table else None,
            None if label_logits is None else labels_grad,
        )
        return nll

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        states_grad, table_grad, labels_grad = ctx.gradients
        del ctx.gradients
        labels_grad = None if labels_grad is None else labels_grad * scale
        table_grad = None if table_grad is None else table_grad.mul_(scale)
        return states_grad.mul_(scale), table_grad, None, labels_grad, None, None
