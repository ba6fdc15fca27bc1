"""A few greedy replies with their predicted acts, to show what a model has learned."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import MAX_UTTERANCE, READS, Excerpt, Views
from actwise.batches.packing import pack
from actwise.batches.sampling import Split
from actwise.model.devices import to_device
from actwise.recipes.base import Recipe
from actwise.shards.reading import Turn


@torch.no_grad()
def sample_replies(
    model: Recipe, split: Split, tokenizer: Tokenizer, count: int = 3
) -> list[dict[str, Any]]:
    picks = list(split.everything.scattered(0, min(count, split.everything.size)))
    samples = []
    for excerpt in split.read(picks, draw=None):
        *history, true = excerpt.turns[: excerpt.replies[0] + 1]
        reply: list[int] = []
        while len(reply) < MAX_UTTERANCE:
            so_far = Turn(np.array(reply, np.int64), true.speaker, is_reply=True)
            states = _states(model, [*history, so_far])
            token = int((states["reply"][-1] @ model.stack.tokens.weight.T).argmax())
            if token == model.spec.eos:
                break
            reply.append(token)
        samples.append(
            {
                "prompt": tokenizer.decode(history[-1].tokens.tolist()),
                "reply": tokenizer.decode(reply),
                "acts": model.predicted_acts(states),
                "true_reply": tokenizer.decode(true.tokens.tolist()),
            }
        )
    return samples


def _states(model: Recipe, turns: Sequence[Turn]) -> dict[str, Tensor]:
    (piece,) = model.layout.pieces(Excerpt(turns, [len(turns) - 1], {}), Views())
    device = model.stack.slot.device
    states: dict[str, Tensor] = model.stack(to_device(pack(piece.passages, READS, 1), device))
    return states
