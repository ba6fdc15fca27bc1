"""A recipe that also learns not to repeat itself (Welleck et al. 2020)."""

from dataclasses import dataclass

import numpy as np

from actwise.recipes.base import Recipe, joined


@dataclass
class Targets:
    labels: np.ndarray
    previous: np.ndarray


class Calm(Recipe):
    losses = ("generation", "repetition")

    def targets(self, pieces, views, progress):
        """Arrays in a dataclass reach `sums` as tensors. Each loss is divided by its count."""
        labels = self.labels(pieces)
        previous = joined(
            [self.layout.opened(reply.tokens) for piece in pieces for reply in piece.replies]
        )
        counts = {"generation": len(labels), "repetition": int((labels != previous).sum())}
        return Targets(labels, previous), counts

    def sums(self, states, targets):
        wrong = targets.previous != targets.labels
        chance = (-self.stack.token_nll(states["reply"][wrong], targets.previous[wrong])).exp()
        repetition = -(1 - chance).clamp(min=1e-6).log().sum()
        return super().sums(states, targets) | {"repetition": repetition}
