"""Multi-input transfer: facts and history are encoded apart, and the decoder attends to each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import Excerpt, Piece, Views
from actwise.batches.packing import Passage, in_a_row, length
from actwise.model.cache import Cached
from actwise.model.crossing import CachedMemory, PackedMemory, Reach, SideBySide
from actwise.model.decoding import Decoding
from actwise.model.devices import granule
from actwise.model.spec import ModelSpec
from actwise.model.stack import Stack
from actwise.recipes.base import REPLIES, Counts, States, joined, keys_of, unwritten
from actwise.recipes.step import Method, MicroBatch
from actwise.recipes.transfer import Targets, Transfer
from actwise.shards.turn import Ints


@dataclass
class Contexts:
    pack: Any
    facts: Reach
    history: Reach
    predicts: Any
    """The encoder's rows, facts first, that have a next token to predict."""


class MultiInput(Transfer):
    reads = (*Transfer.reads, "facts", "history")
    stack: SideBySide

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.stack = SideBySide(spec, 0 if self.options["share_attention"] else 2)
        self.encoder = None if self.options["share_encoder"] else Stack(spec)

    def start_from(self, stored: Mapping[str, Tensor]) -> None:
        super().start_from(stored)
        if "stack.crossings.0.out.weight" not in stored:
            self.stack.copy_attention()

    def views(self, training: bool) -> Views:
        return Views(
            act=False, selection=self.weights["choice"] > 0, context=self.weights["context"] > 0
        )

    def framed(
        self, facts: Passage, history: Passage, replies: Passage, views: Views
    ) -> tuple[Passage, list[Passage]]:
        return replies, [in_a_row(facts, read="facts"), in_a_row(history, read="history")]

    def _next_tokens(self, pieces: Sequence[Piece]) -> Ints:
        """-1 where a context ends, or a marker follows."""
        passages = [piece.extra[0][part] for part in (0, 1) for piece in pieces]
        following = joined([joined([*(s.tokens for s in p), [-1]])[1:] for p in passages])
        return np.where(following < self.first_marker, following, -1)

    def context_labels(self, piece: Piece) -> Ints:
        return joined([])

    def targets(self, pieces: Sequence[Piece], views: Views, progress: float) -> tuple[Any, Counts]:
        targets, counts = super().targets(pieces, views, progress)
        queries, following = [length(p.passages[0]) for p in pieces], self._next_tokens(pieces)
        facts, history = (Reach.of(queries, keys, granule(self.device)) for keys in _sizes(pieces))
        predicts = np.flatnonzero((following >= 0) & views.context)
        targets.contexts = Contexts(self._packed_contexts(pieces), facts, history, predicts)
        targets.context_labels = following[predicts]
        return targets, counts | {"context": len(predicts)}

    def _packed_contexts(self, pieces: Sequence[Piece]) -> Any:
        return self.packed([passage for piece in pieces for passage in piece.extra[0] if passage])

    def _encoded(self, pack: Any) -> list[Tensor]:
        encoder = self.encoder or self.stack
        states = encoder(pack, self.rate, self.type_vectors(encoder, pack))
        return [states["facts"], states["history"]]

    def states(self, batch: MicroBatch) -> States:
        contexts, shape = batch.targets.contexts, self.spec.shape
        encoded = self._encoded(contexts.pack)
        memories = [
            PackedMemory([rows] * shape.layers, reach, shape.heads, self.rate)
            for rows, reach in zip(encoded, (contexts.facts, contexts.history))
        ]
        states: States = self.stack(batch.pack, self.rate, self.added(batch.pack), None, memories)
        return states | {"context": torch.cat(encoded)[contexts.predicts], "history": encoded[1]}

    def sums(self, states: States, targets: Targets) -> dict[str, Tensor]:
        sums = super().sums(states, targets)
        if not len(targets.context_labels):
            return sums | {"context": sums["generation"] * 0}
        encoder = self.encoder or self.stack
        return sums | {"context": encoder.summed_nll(states["context"], targets.context_labels)}

    def written(self, excerpts: Sequence[Excerpt], decoding: Decoding) -> list[list[list[int]]]:
        pieces, shape = self.pieces_of(list(map(unwritten, excerpts)), REPLIES), self.spec.shape

        def start(chosen: list[int], room: int) -> Cached:
            some = [pieces[at] for at in chosen]
            memories = [
                CachedMemory([rows] * shape.layers, keys, shape.heads)
                for rows, keys in zip(self._encoded(self._packed_contexts(some)), _sizes(some))
            ]
            return Cached(self.stack, [p.passages[0] for p in some], room, self.added, memories)

        lengths = [piece.rows() for piece in pieces]
        return self.search(decoding).run(start, lengths, keys_of(excerpts), shape.positions - 1)


def _sizes(pieces: Sequence[Piece]) -> list[list[int]]:
    return [[length(piece.extra[0][part]) for piece in pieces] for part in (0, 1)]
