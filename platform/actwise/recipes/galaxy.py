"""GALAXY (He et al. 2022): generation, selection, act prediction and a gated consistency term."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actwise.batches.layouts import Piece, Views
from actwise.model.spec import ModelSpec
from actwise.model.vocabulary import summed_nll
from actwise.recipes.base import Method, Recipe


@dataclass
class Targets:
    labels: Any
    """[reply rows]"""
    acts: Any
    """[examples, acts], all zero where an example is unlabelled."""
    pseudo_labeling: bool = False


class Galaxy(Recipe):
    losses = ("generation", "selection", "act", "kl")

    def __init__(self, spec: ModelSpec, method: Method | None = None) -> None:
        super().__init__(spec, method)
        self.act_head = nn.Linear(spec.shape.width, len(spec.acts))
        self.selection_head = nn.Linear(spec.shape.width, 1)
        for head in (self.act_head, self.selection_head):
            nn.init.normal_(head.weight, std=0.02)
        # Acts are rare. A head that starts at even odds first learns to ignore its input.
        nn.init.constant_(self.act_head.bias, -2.5)
        nn.init.zeros_(self.selection_head.bias)

    def views(self, training: bool) -> Views:
        if not training:
            return Views(reply=True, act=True, selection=True)
        on = {name: weight > 0 for name, weight in self.weights.items()}
        return Views(on["generation"], on["act"] or on["kl"], on["kl"], on["selection"])

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[Targets, dict[str, int]]:
        replies = [reply for piece in pieces for reply in piece.replies]
        labels = [self.layout.labels(reply.tokens) for reply in replies if views.reply]
        acts = np.zeros((len(replies) * views.act, len(self.spec.acts)), np.float32)
        for row, reply in zip(acts, replies):
            row[list(reply.acts)] = 1
        labeled = int(acts.any(1).sum())
        after = self.method.pseudo_labels_after
        pseudo_labeling = after is not None and progress > after
        counts = {
            "generation": sum(map(len, labels)),
            "selection": sum(piece.selections for piece in pieces),
            "act": len(acts) if pseudo_labeling else labeled,
            "kl": len(replies) * views.act_again,
            "gate": len(acts) - labeled,
        }
        return Targets(
            np.concatenate([np.zeros(0, np.int64), *labels]), acts, pseudo_labeling
        ), counts

    def sums(self, states: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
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
        fits = self.selection_head(torch.cat([states["true"], states["false"]])).float()
        true, false = fits.view(2, len(states["true"]))
        sums = {
            "generation": summed_nll(states["reply"], self.stack.tokens.weight, targets.labels),
            "selection": (F.softplus(-true) + F.softplus(false)).sum(),
            "act": (bce.mean((0, 2)) * counted).sum(),
            "kl": (divergence(views[0], views[-1]) * torch.maximum(labeled, gates)).sum(),
            "gate": (gates * (1 - labeled)).sum(),
        }
        if not self.training:
            predicted = (views[0] > 0) * labeled[:, None]
            sums["selected"] = (true > false).sum()
            sums["act_hits"] = (predicted * acts).sum(0)
            sums["act_claims"] = predicted.sum(0) + acts.sum(0)
        return sums

    def act_logits(self, states: Mapping[str, Tensor]) -> Tensor:
        logits: Tensor = self.act_head(states["act"])
        return logits

    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        def ratio(total: Any, count: Any) -> float | None:
            return float(total / count) if count else None

        hits, claims = sums["act_hits"], sums["act_claims"]
        return {
            "token_nll": ratio(sums["generation"], counts["generation"]),
            "act_f1": ratio(2 * hits.sum(), claims.sum()),
            "selection_accuracy": ratio(sums["selected"], counts["selection"]),
            **{
                f"act_f1/{act}": ratio(2 * hit, claimed)
                for act, hit, claimed in zip(self.spec.acts, hits, claims)
                if claimed
            },
        }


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
