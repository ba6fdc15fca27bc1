"""Held-out metrics. Validation during a run and `evaluate` after it share this pass."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actwise.batches.sampling import Split
from actwise.inference.task_model import dialog_model
from actwise.model.hardware.compute import Compute
from actwise.recipes.base import Recipe, joined
from actwise.recipes.collator import Collator
from actwise.recipes.galaxy.recipe import gate
from actwise.recipes.heads import multi_hot
from actwise.recipes.step import MicroBatch

_PICKS_AT_ONCE = 256  # Bounds memory when a whole split is scored.


def held_out_batches(
    model: Recipe, split: Split, num_replies: int, compute: Compute, rank: int = 0, ranks: int = 1
) -> Iterator[MicroBatch]:
    """The same replies and negatives for every run, seed, layout and number of workers."""
    picks = split.share(split.held_out(num_replies), rank, ranks, shared=True)
    for first in range(0, len(picks), _PICKS_AT_ONCE):
        examples = split.read(picks[first : first + _PICKS_AT_ONCE], draw=0)
        yield from Collator(model, compute).micro_batches(examples, training=False)


def sum_dicts(parts: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    totals: dict[str, Tensor] = {}
    for sums in parts:
        for name, value in sums.items():
            totals[name] = totals.get(name, 0) + value.detach().float()
    return totals


def pass_metrics(
    model: Recipe, sums: Mapping[str, Any], counts: Mapping[str, int]
) -> dict[str, Any]:
    return {"loss": float(model.objective(sums, counts)), **model.scores(sums, counts)}


def baselines(model: Recipe, split: Split, num_replies: int) -> dict[str, float | None]:
    """The size of a held-out sample, and the scores that it gives without any learning."""
    examples = split.read(split.held_out(num_replies), draw=None)
    replies = [example.turns[at] for example in examples for at in example.replies]
    labels = joined([model.layout.labels(reply.tokens) for reply in replies])
    token_shares = np.unique(labels, return_counts=True)[1] / len(labels)
    acts = multi_hot(replies, len(model.spec.acts))
    labeled = int(acts.any(1).sum())
    # Always giving the k commonest acts, for each k.
    hits = np.sort(acts.sum(0))[::-1].cumsum()
    claims = labeled * np.arange(1, len(hits) + 1) + acts.sum()
    return {
        "examples": len(replies),
        "labeled_examples": labeled,
        "token_nll_baseline": float(-(token_shares * np.log(token_shares)).sum()),
        "act_f1_baseline": float((2 * hits / claims).max()) if labeled else None,
    }


@torch.no_grad()
def score(model: Recipe, split: Split, num_replies: int, compute: Compute) -> dict[str, Any]:
    model.eval()
    counts: Counter[str] = Counter()
    parts = []
    for batch in held_out_batches(model, split, num_replies, compute):
        counts.update(batch.counts)
        parts.append(model(batch, compute.precision))
    return pass_metrics(model, sum_dicts(parts), counts) | {"examples": counts["examples"]}


@torch.no_grad()
def held_out_gates(model: Recipe, split: Split, num_replies: int) -> list[float]:
    batches = held_out_batches(model, split, num_replies, Compute())
    return [
        g for batch in batches for g in gate(model.act_logits(model.stack(batch.pack))).tolist()
    ]


@torch.no_grad()
def sample_replies(model: Recipe, split: Split, count: int = 3) -> list[dict[str, Any]]:
    picks = list(split.everything.scattered(0, min(count, split.everything.size)))
    examples = split.read(picks, draw=None)
    samples = []
    speaker = dialog_model(model)
    contexts = list(map(speaker.context_of, examples))
    for example, context, answer in zip(examples, contexts, speaker.answers(examples, contexts)):
        true = model.text(example.turns[example.replies[0]].tokens)
        samples.append(
            {
                "prompt": context[-1],
                "reply": answer["content"],
                "acts": answer["acts"],
                "true_reply": speaker.spelt(true, context),
            }
        )
    return samples
