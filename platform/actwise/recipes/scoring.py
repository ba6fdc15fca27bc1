"""Held-out figures. Validation during a run and `evaluate` after it share this pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actwise.batches.sampling import Split
from actwise.recipes.acts import multi_hot
from actwise.recipes.base import Recipe, joined
from actwise.recipes.galaxy import Galaxy, gate
from actwise.recipes.step import Compute, MicroBatch
from actwise.recipes.tagging import true_labels
from actwise.recipes.task_talking import dialog_model
from actwise.tagging.report import micro_f1, report
from actwise.tagging.utterances import Floats, Utterances

_TAGGED_DIALOGS = 2000
_PICKS_AT_ONCE = 256  # Bounds memory when a whole split is scored.


def held_out_batches(
    model: Recipe, split: Split, examples: int, compute: Compute, rank: int = 0, ranks: int = 1
) -> Iterator[MicroBatch]:
    """The same replies and negatives for every run, seed, layout and number of workers."""
    picks = split.share(split.held_out(examples), rank, ranks, shared=True)
    for first in range(0, len(picks), _PICKS_AT_ONCE):
        excerpts = split.read(picks[first : first + _PICKS_AT_ONCE], draw=0)
        yield from model.micro_batches(excerpts, compute, training=False)


def add_up(parts: Iterable[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    totals: dict[str, Tensor] = {}
    for sums in parts:
        for name, value in sums.items():
            totals[name] = totals.get(name, 0) + value.detach().float()
    return totals


def figures(model: Recipe, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, Any]:
    return {"loss": float(model.objective(sums, counts)), **model.scores(sums, counts)}


def _tagged(model: Recipe, split: Split, dialogs: int) -> tuple[Utterances, Floats, Floats] | None:
    """A sample of the labelled dialogs, the tagger's probabilities for it, and its labels."""
    if not (isinstance(model, Galaxy) and model.tagger.is_fitted):
        return None
    if not (labeled := list(split.dialogs(split.has_true_labels, dialogs))):
        return None
    utterances = Utterances.of_turns(labeled)
    probabilities = model.tagger.tagger.unbiased_probabilities(utterances)
    return utterances, probabilities, true_labels(labeled, len(model.spec.acts))


def tag_f1(model: Recipe, split: Split) -> float | None:
    """Over the labelled turns of both speakers."""
    tagged = _tagged(model, split, _TAGGED_DIALOGS)
    return micro_f1(*tagged[1:]) if tagged else None


def tagger_figures(model: Recipe, split: Split) -> dict[str, Any]:
    if not (tagged := _tagged(model, split, _TAGGED_DIALOGS)):
        return {}
    return {"tag_f1": micro_f1(*tagged[1:]), "tagger": report(*tagged, model.spec.acts)}


def baselines(model: Recipe, split: Split, examples: int) -> dict[str, float | None]:
    """The size of a held-out sample, and the scores that it gives without any learning."""
    excerpts = split.read(split.held_out(examples), draw=None)
    replies = [excerpt.turns[at] for excerpt in excerpts for at in excerpt.replies]
    labels = joined([model.layout.labels(reply.tokens) for reply in replies])
    token_shares = np.unique(labels, return_counts=True)[1] / len(labels)
    acts = multi_hot(replies, len(model.spec.acts))
    labeled = int(acts.any(1).sum())
    # Always giving the k commonest acts, for each k.
    hits = np.sort(acts.sum(0))[::-1].cumsum()
    claims = labeled * np.arange(1, len(hits) + 1) + acts.sum()
    return {
        **({"tag_f1": tag_f1(model, split)} if isinstance(model, Galaxy) else {}),
        "examples": len(replies),
        "labeled_examples": labeled,
        "token_nll_baseline": float(-(token_shares * np.log(token_shares)).sum()),
        "act_f1_baseline": float((2 * hits / claims).max()) if labeled else None,
    }


@torch.no_grad()
def score(model: Recipe, split: Split, examples: int, compute: Compute) -> dict[str, Any]:
    model.eval()
    counts: Counter[str] = Counter()
    parts = []
    for batch in held_out_batches(model, split, examples, compute):
        counts.update(batch.counts)
        parts.append(model(batch, compute.precision))
    return figures(model, add_up(parts), counts) | {"examples": counts["examples"]}


@torch.no_grad()
def held_out_gates(model: Recipe, split: Split, examples: int) -> list[float]:
    batches = held_out_batches(model, split, examples, Compute())
    return [
        g for batch in batches for g in gate(model.act_logits(model.stack(batch.pack))).tolist()
    ]


@torch.no_grad()
def sample_replies(model: Recipe, split: Split, count: int = 3) -> list[dict[str, Any]]:
    picks = list(split.everything.scattered(0, min(count, split.everything.size)))
    excerpts = split.read(picks, draw=None)
    samples = []
    for excerpt, answer in zip(excerpts, dialog_model(model).answers(excerpts)):
        prompt, true = (model.text(excerpt.turns[excerpt.replies[0] + n].tokens) for n in (-1, 0))
        samples.append(
            {
                "prompt": prompt,
                "reply": answer["content"],
                "acts": answer["acts"],
                "true_reply": true,
            }
        )
    return samples
