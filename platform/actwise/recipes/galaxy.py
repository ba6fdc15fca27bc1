"""GALAXY (He et al. 2022): generation, selection, act prediction and a gated consistency term."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import Excerpt, Piece, Views
from actwise.model.spec import ModelSpec
from actwise.recipes.acts import act_head, act_scores, act_tallies, multi_hot
from actwise.recipes.base import Counts, Recipe, States, ratio
from actwise.recipes.selection import as_candidates, score_head, selection_sums
from actwise.recipes.step import Method


@dataclass
class Targets:
    labels: Any
    """[reply rows]"""
    acts: Any
    """[examples, acts], all zero where an example is unlabelled."""
    pseudo_labeling: bool = False


class Galaxy(Recipe):
    losses: ClassVar[tuple[str, ...]] = ("generation", "selection", "act", "kl")

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.act_head = act_head(spec)
        self.selection_head = score_head(spec.shape.width)

    def views(self, training: bool) -> Views:
        if not training:
            return Views(reply=True, act=True, selection=True)
        on = {name: weight > 0 for name, weight in self.weights.items()}
        return Views(on["generation"], on["act"] or on["kl"], on["kl"], on["selection"])

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[Targets, Counts]:
        replies = [reply for piece in pieces for reply in piece.replies]
        labels = self.labels(pieces if views.reply else [])
        acts = multi_hot(replies if views.act else [], len(self.spec.acts))
        labeled = int(acts.any(1).sum())
        after = self.method.pseudo_labels_after
        pseudo_labeling = after is not None and progress > after
        counts = {
            "generation": len(labels),
            "selection": sum(piece.selections for piece in pieces),
            "act": len(acts) if pseudo_labeling else labeled,
            "kl": len(replies) * views.act_again,
            "gate": len(acts) - labeled,
        }
        return Targets(labels, acts, pseudo_labeling), counts

    def sums(self, states: States, targets: Targets) -> dict[str, Tensor]:
        acts, examples = targets.acts, len(targets.acts)
        labeled = acts.amax(1)
        # Each head is called once: ZeRO-3 cannot follow a module that is called twice.
        logits = self.act_head(torch.cat([states["act"], states["act_again"]])).float()
        views = logits.view(1 + (len(logits) > examples), examples, acts.shape[1])
        taught, counted = acts, labeled
        if targets.pseudo_labeling:
            taught = torch.where(labeled[:, None] > 0, acts, (views[0] > 0).float())
            counted = torch.ones_like(labeled)
        bce = F.binary_cross_entropy_with_logits(views, taught.expand_as(views), reduction="none")
        gates = gate(views[0].detach()) if self.method.gate else torch.ones_like(labeled)
        sums = {
            **super().sums(states, targets),
            **selection_sums(self.selection_head, states["true"], states["false"], self.training),
            "act": (bce.mean((0, 2)) * counted).sum(),
            "kl": (divergence(views[0], views[-1]) * torch.maximum(labeled, gates)).sum(),
            "gate": (gates * (1 - labeled)).sum(),
        }
        return sums if self.training else sums | act_tallies(views[0], acts)

    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        selected = {"selection_accuracy": ratio(sums["selected"], counts["selection"])}
        return super().scores(sums, counts) | selected | act_scores(sums, self.spec.acts)

    def fit(self, excerpts: Sequence[Excerpt]) -> Tensor:
        """By the selection head, if it was trained."""
        if not self.options.get("selects", True):
            return super().fit(excerpts)
        pieces = self.pieces_of(as_candidates(excerpts), Views(False, False, selection=True))
        scores: Tensor = self.selection_head(self.read(pieces)["true"])
        return scores.flatten()


def gate(logits: Tensor) -> Tensor:
    """1 where the act head is sure of an act, falling to 0 where no act fits, as in chit-chat."""
    entropy = torch.special.entr(logits.softmax(-1)).sum(-1)
    most = math.log(max(logits.shape[-1], 2))
    gates: Tensor = ((most - entropy - (entropy + 1e-12).log()) / most).clamp(0, 1)
    return gates


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """Symmetric KL between softmaxes across the acts, although the acts are not exclusive."""
    p, q = first.log_softmax(-1), second.log_softmax(-1)
    return ((p.exp() - q.exp()) * (p - q)).sum(-1) / 2
