"""DialoGPT (Zhang et al. 2019): a causal model of whole dialogs, and a backward one to rerank."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import Example, Piece, Views
from actwise.batches.packing import Pack
from actwise.generation.settings import CONVERSATION, Decoding
from actwise.model.spec import ModelSpec
from actwise.recipes.base import REPLIES, Counts, Recipe, States, best_of, random_keys
from actwise.recipes.dialogpt.settings import DialoGptSettings
from actwise.recipes.step import Method, Targets


class Backward(NamedTuple):
    pieces: list[Piece]


@dataclass
class DialoGptTargets(Targets):
    backward_pack: Pack[Tensor] | None
    backward_labels: Tensor


class DialoGpt(Recipe[DialoGptTargets]):
    Settings = DialoGptSettings
    settings: DialoGptSettings
    decoding = CONVERSATION

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.reverse = self.new_backbone() if self.settings.mmi else None
        if self.reverse:
            self.decoding = CONVERSATION.changed(top_k=10, candidates=16)

    def pieces(self, example: Example, views: Views) -> Iterator[Piece]:
        """The backward pieces travel with an example's first one."""
        backward = self.reversed(example) if self.reverse else []
        for piece in self.layout.pieces(example, views):
            yield piece._replace(
                extra=Backward(backward), other_tokens=sum(map(Piece.num_tokens, backward))
            )
            backward = []

    def reversed(self, example: Example) -> list[Piece]:
        """The turns in reverse order. The one before each reply is then predicted."""
        first, last = example.replies[0] - 1, example.replies[-1]
        sources = [last - at + 1 for at in reversed(example.replies)]
        turns = example.turns[first : last + 1][::-1]
        return list(self.layout.pieces(Example(turns, sources, {}), REPLIES))

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[DialoGptTargets, Counts]:
        backward = [piece for forward in pieces for piece in forward.extra_as(Backward).pieces]
        packed = self.packed([piece.sequences[0] for piece in backward]) if self.reverse else None
        labels, backward_labels = (torch.from_numpy(self.labels(p)) for p in (pieces, backward))
        counts = {"generation": len(labels), "backward": len(backward_labels)}
        return DialoGptTargets(labels, packed, backward_labels), counts

    def sums(self, states: States, targets: DialoGptTargets) -> dict[str, Tensor]:
        sums = super().sums(states, targets)
        if not (self.reverse and targets.backward_pack):
            return sums | {"backward": sums["generation"] * 0}
        sources = self.reverse(targets.backward_pack, self.dropout_rate)["reply"]
        return sums | {"backward": self.reverse.summed_nll(sources, targets.backward_labels)}

    @torch.no_grad()
    def respond(self, examples: Sequence[Example], decoding: Decoding) -> list[list[int]]:
        """With a backward model: the sample, or the beam, that best explains the last turn."""
        if not self.reverse or decoding.candidates <= 1:
            return super().respond(examples, decoding)
        count = decoding.candidates if decoding.temperature else 1
        prompts = [prompt for prompt in self.prompts(examples) for _ in range(count)]
        search = self.reply_search(decoding, examples, count)
        found = self.generate(prompts, search, random_keys(examples, count))
        candidates = [
            [reply for some in found[at : at + count] for reply in some]
            for at in range(0, len(found), count)
        ]
        return best_of(candidates, examples, self.explains)

    def explains(self, examples: Sequence[Example]) -> Tensor:
        """log p(last turn | reply)"""
        assert self.reverse
        return self.log_probs(self.reverse, [p for e in examples for p in self.reversed(e)])[0]
