"""The act head, its targets and its scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor, nn

from actwise.model.spec import ModelSpec
from actwise.recipes.base import ratio
from actwise.shards.turn import Turn


def act_head(spec: ModelSpec) -> nn.Linear:
    head = nn.Linear(spec.shape.width, len(spec.acts))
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


def act_tallies(logits: Tensor, acts: Tensor) -> dict[str, Tensor]:
    predicted = (logits > 0) * acts.amax(1, keepdim=True)
    return {"act_hits": (predicted * acts).sum(0), "act_claims": predicted.sum(0) + acts.sum(0)}


def act_scores(sums: Mapping[str, Any], names: Sequence[str]) -> dict[str, float | None]:
    hits, claims = sums["act_hits"], sums["act_claims"]
    each = {
        f"act_f1/{n}": ratio(2 * hit, claim) for n, hit, claim in zip(names, hits, claims) if claim
    }
    return {"act_f1": ratio(2 * hits.sum(), claims.sum()), **each}
