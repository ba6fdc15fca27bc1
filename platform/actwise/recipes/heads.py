"""The heads that several recipes share: for acts, and for selecting the true reply."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actwise.batches.layouts import Example
from actwise.model.spec import ModelSpec
from actwise.recipes.base import ratio
from actwise.shards.turn import Turn


def act_head(spec: ModelSpec) -> nn.Linear:
    head = nn.Linear(spec.config.hidden_size, len(spec.acts))
    nn.init.normal_(head.weight, std=0.02)
    # Acts are rare. A head that starts at even odds first learns to ignore its input.
    nn.init.constant_(head.bias, -2.5)
    return head


def multi_hot(replies: Sequence[Turn], acts: int, tags: bool = False) -> Any:
    """[replies, acts], all zero where a reply is unlabelled. `tags` takes a tagger's labels."""
    rows = np.zeros((len(replies), acts), np.float32)
    for row, reply in zip(rows, replies):
        row[[act for act in (reply.tags if tags else reply.acts) if act < acts]] = 1
    return rows


def act_losses(logits: Tensor, acts: Tensor) -> Tensor:
    """Binary cross-entropy, as a mean over the acts."""
    targets = acts.expand_as(logits)
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(-1)


def act_tallies(logits: Tensor, acts: Tensor) -> dict[str, Tensor]:
    predicted = (logits > 0) * acts.amax(1, keepdim=True)
    return {"act_hits": (predicted * acts).sum(0), "act_claims": predicted.sum(0) + acts.sum(0)}


def act_scores(sums: Mapping[str, Any], names: Sequence[str]) -> dict[str, float | None]:
    hits, claims = sums["act_hits"], sums["act_claims"]
    each = {
        f"act_f1/{n}": ratio(2 * hit, claim) for n, hit, claim in zip(names, hits, claims) if claim
    }
    return {"act_f1": ratio(2 * hits.sum(), claims.sum()), **each}


def score_head(hidden_size: int) -> nn.Linear:
    head = nn.Linear(hidden_size, 1)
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


def as_candidates(examples: Sequence[Example]) -> list[Example]:
    """With a token for a wrong reply, so that each true one is laid out for the head."""
    return [
        example._replace(negatives={at: example.turns[at].tokens[:1] for at in example.replies})
        for example in examples
    ]
