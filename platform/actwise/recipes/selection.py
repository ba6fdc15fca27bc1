"""The head that tells a true reply from a wrong one."""

from __future__ import annotations

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actwise.batches.layouts import Excerpt


def score_head(width: int) -> nn.Linear:
    head = nn.Linear(width, 1)
    nn.init.normal_(head.weight, std=0.02)
    nn.init.zeros_(head.bias)
    return head


def selection_sums(
    head: nn.Linear, true: Tensor, false: Tensor, training: bool
) -> dict[str, Tensor]:
    # The head is called once: ZeRO-3 cannot follow a module that is called twice.
    true, false = head(torch.cat([true, false])).float().view(2, len(true))
    loss = {"selection": (F.softplus(-true) + F.softplus(false)).sum()}
    return loss if training else loss | {"selected": (true > false).sum()}


def as_candidates(excerpts: Sequence[Excerpt]) -> list[Excerpt]:
    """With a token for a wrong reply, so that each true one is laid out for the head."""
    return [
        excerpt._replace(negatives={at: excerpt.turns[at].tokens[:1] for at in excerpt.replies})
        for excerpt in excerpts
    ]
