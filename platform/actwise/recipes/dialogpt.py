"""DialoGPT (Zhang et al. 2019): a causal model of whole dialogs, and a backward one to rerank."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import Excerpt, Piece, Views
from actwise.model.decoding import Decoding
from actwise.model.spec import ModelSpec
from actwise.model.stack import Stack
from actwise.recipes.base import REPLIES, Counts, Recipe, States, best_of, keys_of
from actwise.recipes.step import Method


@dataclass
class Targets:
    labels: Any
    backward_pack: Any
    backward_labels: Any


class DialoGpt(Recipe):
    losses: ClassVar[tuple[str, ...]] = ("generation", "backward")

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.reverse = Stack(spec) if self.options["mmi"] else None
        if self.reverse:
            self.decoding = Decoding(temperature=1, top_k=10, candidates=16)

    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]:
        """The backward pieces travel with an excerpt's first one."""
        backward = self.reversed(excerpt) if self.reverse else []
        for piece in self.layout.pieces(excerpt, views):
            yield piece._replace(extra=backward, other_rows=sum(map(Piece.rows, backward)))
            backward = []

    def reversed(self, excerpt: Excerpt) -> list[Piece]:
        """The turns in reverse order. The one before each reply is then predicted."""
        first, last = excerpt.replies[0] - 1, excerpt.replies[-1]
        sources = [last - at + 1 for at in reversed(excerpt.replies)]
        turns = excerpt.turns[first : last + 1][::-1]
        return list(self.layout.pieces(Excerpt(turns, sources, {}), REPLIES))

    def targets(self, pieces: Sequence[Piece], views: Views, progress: float) -> tuple[Any, Counts]:
        backward = [piece for forward in pieces for piece in forward.extra]
        packed = self.packed([piece.passages[0] for piece in backward]) if backward else None
        targets = Targets(self.labels(pieces), packed, self.labels(backward))
        return targets, {
            "generation": len(targets.labels),
            "backward": len(targets.backward_labels),
        }

    def sums(self, states: States, targets: Targets) -> dict[str, Tensor]:
        sums = super().sums(states, targets)
        if not (self.reverse and targets.backward_pack):
            return sums | {"backward": sums["generation"] * 0}
        sources = self.reverse(targets.backward_pack, self.rate)["reply"]
        return sums | {"backward": self.reverse.summed_nll(sources, targets.backward_labels)}

    @torch.no_grad()
    def respond(self, excerpts: Sequence[Excerpt], decoding: Decoding) -> list[list[int]]:
        """With a backward model: the sample, or the beam, that best explains the last turn."""
        if not self.reverse or decoding.candidates <= 1:
            return super().respond(excerpts, decoding)
        count = decoding.candidates if decoding.temperature else 1
        prompts = [prompt for prompt in self.prompts(excerpts) for _ in range(count)]
        found = self.continued(prompts, self.search(decoding), keys_of(excerpts, count))
        candidates = [
            [reply for some in found[at : at + count] for reply in some]
            for at in range(0, len(found), count)
        ]
        return best_of(candidates, excerpts, self.explains)

    def explains(self, excerpts: Sequence[Excerpt]) -> Tensor:
        """log p(last turn | reply)"""
        assert self.reverse
        return self.log_probs(self.reverse, [p for e in excerpts for p in self.reversed(e)])[0]
