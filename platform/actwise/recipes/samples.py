"""Greedy replies with their predicted acts."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import MAX_UTTERANCE, READS, Excerpt, Views
from actwise.batches.packing import pack
from actwise.batches.sampling import Split
from actwise.errors import UserError
from actwise.model.devices import to_device
from actwise.recipes.base import Recipe
from actwise.shards.format import ASSISTANT, USER
from actwise.shards.reading import Turn


def sample_replies(
    model: Recipe, split: Split, tokenizer: Tokenizer, count: int = 3
) -> list[dict[str, Any]]:
    picks = list(split.everything.scattered(0, min(count, split.everything.size)))
    samples = []
    for excerpt in split.read(picks, draw=None):
        *history, true = excerpt.turns[: excerpt.replies[0] + 1]
        prompt, true_reply = (tokenizer.decode(t.tokens.tolist()) for t in (history[-1], true))
        answer = respond(model, tokenizer, history, true.speaker)
        samples.append({"prompt": prompt, **answer, "true_reply": true_reply})
    return samples


@torch.no_grad()
def respond(
    model: Recipe, tokenizer: Tokenizer, history: Sequence[Turn], speaker: int = ASSISTANT
) -> dict[str, Any]:
    reply: list[int] = []
    while len(reply) < MAX_UTTERANCE:
        states = _states(model, [*history, Turn(np.array(reply, np.int64), speaker, True)])
        token = int((states["reply"][-1] @ model.stack.tokens.weight.T).argmax())
        if token == model.spec.eos:
            break
        reply.append(token)
    (logits,) = model.act_logits(states).tolist()
    acts = [act for act, logit in zip(model.spec.acts, logits) if logit > 0]
    return {"reply": tokenizer.decode(reply), "acts": acts}


def turns_of(messages: Sequence[Mapping[str, str]], tokenizer: Tokenizer) -> list[Turn]:
    """Chat messages as ingest stores them: speech only, and one turn for each run of a speaker."""
    speakers = {"assistant": ASSISTANT, "user": USER}
    speech = [(speakers.get(m["role"].lower()), m["content"]) for m in messages if m["content"]]
    turns: list[Turn] = []
    for speaker, run in itertools.groupby((s for s in speech if s[0] is not None), lambda s: s[0]):
        ids = tokenizer.encode(" ".join(text for _, text in run), add_special_tokens=False).ids
        turns.append(
            Turn(np.array(ids, np.int64), speaker or 0, bool(turns) and speaker == ASSISTANT)
        )
    if not turns:
        raise UserError("A dialog needs at least one message with the role user or assistant.")
    return turns


def _states(model: Recipe, turns: Sequence[Turn]) -> dict[str, Tensor]:
    (piece,) = model.layout.pieces(Excerpt(turns, [len(turns) - 1], {}), Views())
    device = model.stack.slot.device
    states: dict[str, Tensor] = model.stack(to_device(pack(piece.passages, READS, 1), device))
    return states
