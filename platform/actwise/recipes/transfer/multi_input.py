"""Multi-input transfer: facts and history are encoded apart, and the decoder attends to each."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import Example, Piece, Views
from actwise.batches.packing import Pack, TokenSequence, as_causal, length
from actwise.generation.cache import CachedMemory, DecodingState
from actwise.generation.settings import Decoding
from actwise.model.cross_attention import CrossMask, PackedMemory, ParallelCrossStack
from actwise.model.spec import ModelSpec
from actwise.recipes.base import REPLIES, Counts, States, joined, random_keys, without_reply
from actwise.recipes.step import Method, MicroBatch
from actwise.recipes.transfer.common import Contexts, Inputs, Transfer, TransferTargets
from actwise.recipes.transfer.settings import MultiInputSettings
from actwise.shards.turn import Ints


class MultiInput(Transfer):
    Settings = MultiInputSettings
    settings: MultiInputSettings
    output_names = (*Transfer.output_names, "facts", "history")
    stack: ParallelCrossStack

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.stack = ParallelCrossStack(spec, 0 if self.settings.share_attention else 2)
        self.encoder = None if self.settings.share_encoder else self.new_backbone()

    def start_from(self, stored: Mapping[str, Tensor]) -> None:
        super().start_from(stored)
        if "stack.crossings.0.out.weight" not in stored:
            self.stack.copy_attention()

    def views(self, training: bool) -> Views:
        return Views(
            act=False, selection=self.weights["choice"] > 0, context=self.weights["context"] > 0
        )

    def framed(
        self, facts: TokenSequence, history: TokenSequence, replies: TokenSequence, views: Views
    ) -> tuple[TokenSequence, list[TokenSequence]]:
        return replies, [as_causal(facts, output="facts"), as_causal(history, output="history")]

    def _next_tokens(self, pieces: Sequence[Piece]) -> Ints:
        """-1 where a context ends, or a marker follows."""
        sequences = [piece.extra_as(Inputs).encoded[part] for part in (0, 1) for piece in pieces]
        following = joined([joined([*(s.tokens for s in p), [-1]])[1:] for p in sequences])
        return np.where(following < self.first_marker, following, -1)

    def context_labels(self, piece: Piece) -> Ints:
        return joined([])

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[TransferTargets, Counts]:
        targets, counts = super().targets(pieces, views, progress)
        queries, following = [length(p.sequences[0]) for p in pieces], self._next_tokens(pieces)
        facts, history = (
            CrossMask.of(queries, keys, self.padding_multiple) for keys in _sizes(pieces)
        )
        predicts = np.flatnonzero((following >= 0) & views.context)
        targets.contexts = Contexts(
            self._packed_contexts(pieces), facts, history, torch.from_numpy(predicts)
        )
        targets.context_labels = torch.from_numpy(following[predicts])
        return targets, counts | {"context": len(predicts)}

    def _packed_contexts(self, pieces: Sequence[Piece]) -> Pack[Tensor]:
        return self.packed(
            [
                sequence
                for piece in pieces
                for sequence in piece.extra_as(Inputs).encoded
                if sequence
            ]
        )

    def _encoded(self, pack: Pack[Tensor]) -> list[Tensor]:
        encoder = self.encoder or self.stack
        states = encoder(pack, self.dropout_rate, self.type_vectors(encoder, pack))
        return [states["facts"], states["history"]]

    def states(self, batch: MicroBatch[TransferTargets]) -> States:
        contexts, config = batch.targets.contexts, self.spec.config
        assert contexts
        encoded = self._encoded(contexts.pack)
        memories = [
            PackedMemory([rows] * config.num_layers, reach, config.num_heads, self.dropout_rate)
            for rows, reach in zip(encoded, (contexts.facts, contexts.history))
        ]
        states: States = self.stack(
            batch.pack, self.dropout_rate, self.added(batch.pack), None, memories
        )
        return states | {"context": torch.cat(encoded)[contexts.predicts], "history": encoded[1]}

    def sums(self, states: States, targets: TransferTargets) -> dict[str, Tensor]:
        sums = super().sums(states, targets)
        if not self.weights["context"]:
            return sums | {"context": sums["generation"] * 0}
        encoder = self.encoder or self.stack
        return sums | {"context": encoder.summed_nll(states["context"], targets.context_labels)}

    def written(self, examples: Sequence[Example], decoding: Decoding) -> list[list[list[int]]]:
        pieces, config = (
            self.pieces_of(list(map(without_reply, examples)), REPLIES),
            self.spec.config,
        )

        def start(chosen: list[int], max_new_tokens: int) -> DecodingState:
            some = [pieces[at] for at in chosen]
            memories = [
                CachedMemory([rows] * config.num_layers, keys, config.num_heads)
                for rows, keys in zip(self._encoded(self._packed_contexts(some)), _sizes(some))
            ]
            return DecodingState(
                self.stack, [p.sequences[0] for p in some], max_new_tokens, self.added, memories
            )

        lengths = [piece.num_tokens() for piece in pieces]
        return self.reply_search(decoding, examples).run(
            start, lengths, random_keys(examples), config.max_positions - 1
        )


def _sizes(pieces: Sequence[Piece]) -> list[list[int]]:
    return [[length(piece.extra_as(Inputs).encoded[part]) for piece in pieces] for part in (0, 1)]
