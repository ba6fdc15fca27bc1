"""JSA's baselines that pass a gradient through the latent's tokens."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from actwise.batches.layouts import Piece, Views
from actwise.recipes.base import Counts, States, joined
from actwise.recipes.latent import Latent, PseudoLabel

LABELED, INSERTED, LATENT, END, REPLY = range(5)
"""What a predicted token is. All but the first are of unlabelled turns."""


@dataclass
class Targets:
    supervised: Any
    kinds: Any
    """Of each token that the generative model predicts."""
    unlabeled: Any
    """The pack of the unlabelled turns alone."""
    inference_kinds: Any = None


def _kinds(model: Latent, piece: Piece) -> Any:
    (turn,) = piece.replies
    kinds = np.full(len(model.layout.labels(turn.tokens)), LABELED if turn.acts else REPLY)
    if not turn.acts:
        size, state = len(model.parts(turn)[0]), len(model.spans(turn).state)
        kinds[:size], kinds[size : size + 1] = LATENT, END
        kinds[state + 1 : min(size, state + 1 + model.codec.looked_up_tokens)] = INSERTED
    return kinds


def _targets(model: Latent, pieces: Sequence[Piece], supervised: Any) -> tuple[Targets, Counts]:
    kinds = joined([_kinds(model, piece) for piece in pieces])
    passages = [piece.passages[0] for piece in pieces if not piece.replies[0].acts]
    counts = {"generation": int(sum(kinds == LABELED)), "reconstruction": int(sum(kinds == REPLY))}
    return Targets(supervised, kinds, model.packed(passages) if passages else None), counts


def _sums(
    model: Latent, states: States, generative: Any, targets: Targets, proposing: Tensor
) -> dict[str, Tensor]:
    """`proposing` holds the logits from which each LATENT token was chosen."""
    stack, kinds, labels = model.stack, targets.kinds, generative.labels
    labeled = kinds == LABELED
    sums = {"generation": stack.summed_nll(states["reply"][labeled], labels[labeled])}
    replies = states["reply"][:0]
    if (pack := targets.unlabeled) is not None:
        # These vectors are zero, and give the proposal the gradient of the tokens' embeddings.
        chances, own = proposing.softmax(-1), kinds[~labeled]
        vectors = (chances - chances.detach()) @ stack.head().detach()
        rows = pack.read_rows[: len(own)][own == LATENT] + 1
        added = vectors.new_zeros(len(pack.tokens), vectors.shape[1]).index_add(0, rows, vectors)
        replies = stack(pack, model.rate, added)["reply"][own == REPLY]
    sums["reconstruction"] = stack.summed_nll(replies, labels[kinds == REPLY])
    return sums | model.act_sums(states, generative.acts)


class SelfTraining(Latent):
    losses: ClassVar[tuple[str, ...]] = ("generation", "act", "reconstruction")

    def targets(self, pieces: Sequence[Piece], views: Views, progress: float) -> tuple[Any, Counts]:
        supervised, counts = super().targets(pieces, views, progress)
        targets, own = _targets(self, pieces, supervised)
        return targets, counts | own

    def sums(self, states: States, targets: Any) -> dict[str, Tensor]:
        logits = self.stack.logits(states["reply"][targets.kinds == LATENT])
        return _sums(self, states, targets.supervised, targets, logits.float())


class Variational(PseudoLabel):
    losses: ClassVar[tuple[str, ...]] = (*PseudoLabel.losses, "reconstruction", "latent_kl")

    def targets(self, pieces: Sequence[Piece], views: Views, progress: float) -> tuple[Any, Counts]:
        supervised, counts = super().targets(pieces, views, progress)
        targets, own = _targets(self, pieces, supervised)
        kinds = joined([_kinds(self, p)[: len(self.latent_labels(p.extra))] for p in pieces])
        targets.inference_kinds = kinds
        compared = int(np.isin(kinds, (LATENT, END)).sum())
        return targets, counts | own | {
            "inference": int(sum(kinds == LABELED)),
            "latent_kl": compared,
        }

    def sums(self, states: States, targets: Any) -> dict[str, Tensor]:
        both, kinds = targets.supervised, targets.inference_kinds
        inferred = self.inference(both.pack, self.rate)["reply"]
        q, p = (
            stack.logits(rows[(of == LATENT) | (of == END)]).float().log_softmax(-1)
            for rows, of, stack in (
                (inferred, kinds, self.inference),
                (states["reply"], targets.kinds, self.stack),
            )
        )
        is_latent = kinds[(kinds == LATENT) | (kinds == END)] == LATENT
        labeled = kinds == LABELED
        return _sums(self, states, both.generative, targets, q[is_latent]) | {
            "inference": self.inference.summed_nll(inferred[labeled], both.labels[labeled]),
            "latent_kl": torch.sum(q.exp() * (q - p)),
        }
