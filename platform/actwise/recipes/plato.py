"""PLATO (Bao et al. 2020): a discrete latent picks the kind of reply."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from actwise.batches.hashing import uniform
from actwise.batches.layouts import MAX_TURNS, READS, Excerpt, Piece, TurnLayout, Views, all_seeing
from actwise.batches.packing import SLOT, Pack, Passage, Segment, length
from actwise.model.decoding import Decoding
from actwise.model.spec import ModelSpec
from actwise.recipes.base import (
    REPLIES,
    Counts,
    Recipe,
    States,
    best_of,
    by_run,
    joined,
    keys_of,
    one_by_one,
    perplexity,
    ratio,
    unwritten,
)
from actwise.recipes.selection import score_head, selection_sums
from actwise.recipes.step import Method, MicroBatch
from actwise.shards.turn import Ints

_TEMPERATURE = 0.67
_KNOWLEDGE, _LATENT = 2, 3
"""Roles beyond the two speakers'. A latent slot's position names its latent."""
_SENTENCE_TOKENS, _KNOWLEDGE_TOKENS = 16, 256


@dataclass
class Targets:
    labels: Any
    sizes: Any
    recognition: Any = None
    has_wrong: Any = None
    noise: Any = None


class Plato(Recipe):
    losses: ClassVar[tuple[str, ...]] = ("generation", "bow", "selection")
    reads = (*READS, "latent")
    decoding = Decoding(beams=5)
    grounding = ("persona", "knowledge")
    layout: TurnLayout

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        width, self.kinds = spec.shape.width, self.options["latents"]
        self.knowledge_role = nn.Parameter(torch.randn(width) * 0.02)
        if self.kinds:
            self.latents = nn.Parameter(torch.randn(self.kinds, width) * 0.02)
            self.posterior = nn.Linear(width, self.kinds, bias=False)
            self.bag = nn.Parameter(torch.randn(spec.shape.vocabulary, width) * 0.02)
            self.selection_head = score_head(width)

    def views(self, training: bool) -> Views:
        selects = bool(self.kinds) and (self.weights["selection"] > 0 or not training)
        return Views(act=False, selection=selects)

    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]:
        for one in one_by_one([excerpt]):
            (at,), context = one.replies, self._context(one)
            turn = one.turns[at]
            recognition = [self._recognised(context, turn.tokens, "true")] if self.kinds else []
            if selected := views.selection and at in one.negatives:
                recognition.append(self._recognised(context, one.negatives[at], "false"))
            extra = keys_of([one])[0], recognition
            passage = self._writing(context, turn.tokens, 0)
            yield Piece([passage], [turn], selected, extra, sum(map(length, recognition)))

    def _context(self, excerpt: Excerpt) -> Passage:
        (at,) = excerpt.replies
        turn, room = excerpt.turns[at], _KNOWLEDGE_TOKENS
        sentences = [s[:_SENTENCE_TOKENS] for s in (*turn.persona, *turn.knowledge)][
            -MAX_TURNS - 1 :
        ]
        while sum(map(len, sentences)) + len(sentences) > room:
            del sentences[0]
        return self.layout.context(excerpt.turns[max(0, at - MAX_TURNS) : at], turn.speaker) + [
            Segment(self.layout.closed(tokens), _KNOWLEDGE, number)
            for number, tokens in enumerate(sentences)
        ]

    def _recognised(self, context: Passage, reply: Ints, read: str) -> Passage:
        whole = np.append(self.layout.opened(reply), self.spec.eos)
        return all_seeing(read, [*context, Segment(whole)])

    def _writing(self, context: Passage, reply: Ints, latent: int) -> Passage:
        slot = Segment(np.array([SLOT]), _LATENT, first_position=latent, read="latent")
        seen = [slot, *context] if self.kinds else context
        rows = length(seen)
        written = Segment(self.layout.opened(reply), sees=rows, causal=True, read="reply")
        return [*(segment._replace(sees=rows) for segment in seen), written]

    def targets(self, pieces: Sequence[Piece], views: Views, progress: float) -> tuple[Any, Counts]:
        sizes = np.array([len(self.layout.labels(piece.replies[0].tokens)) for piece in pieces])
        targets = Targets(self.labels(pieces), sizes)
        if self.kinds:
            keys = [piece.extra[0] for piece in pieces]
            draws = np.stack(
                [uniform(keys, int(progress * 2**40), k) for k in range(self.kinds)], 1
            )
            targets.noise = -np.log(-np.log(draws.clip(1e-12))).astype(np.float32)
            targets.recognition = self.packed([p for piece in pieces for p in piece.extra[1]])
            targets.has_wrong = np.flatnonzero([piece.selections for piece in pieces])
        # The losses are sums over a reply's tokens, averaged over replies.
        counts = dict.fromkeys(("generation", "bow", "latent_entropy"), len(pieces))
        selections = sum(piece.selections for piece in pieces)
        return targets, counts | {"selection": selections, "reply_tokens": len(targets.labels)}

    def added(self, pack: Pack[Tensor], latents: Tensor | None = None) -> Tensor:
        """`latents` has a vector for each latent slot. By default their positions name them."""
        vectors = (pack.roles == _KNOWLEDGE)[:, None] * self.knowledge_role
        if not self.kinds:
            return vectors
        slots = (pack.roles == _LATENT).nonzero().flatten()
        latents = self.latents[pack.positions[slots]] if latents is None else latents
        return vectors.index_add(0, slots, (latents - self.stack.slot).to(vectors.dtype))

    def states(self, batch: MicroBatch) -> States:
        if not self.kinds:
            return super().states(batch)
        pack, recognition = batch.pack, batch.targets.recognition
        recognised = self.stack(recognition, self.rate, self.added(recognition))
        # Unscaled, Adam drives every reply to one latent before any has come to mean something.
        logits = self.posterior(recognised["true"]) / math.sqrt(self.spec.shape.width)
        posterior = logits.float().log_softmax(-1)
        if self.training:
            latents = ((posterior + batch.targets.noise) / _TEMPERATURE).softmax(-1) @ self.latents
        else:
            latents = self.latents[posterior.argmax(-1)]
        states: States = self.stack(pack, self.rate, self.added(pack, latents))
        return (
            states
            | {name: recognised[name] for name in ("true", "false")}
            | {"posterior": posterior}
        )

    def sums(self, states: States, targets: Targets) -> dict[str, Tensor]:
        sums = super().sums(states, targets)
        if not self.kinds:
            return sums | dict.fromkeys(("bow", "selection"), sums["generation"] * 0)
        bags = (states["latent"] @ self.bag.T).float().log_softmax(-1)
        owners = torch.repeat_interleave(targets.sizes, output_size=len(targets.labels))
        true, chances = states["true"][targets.has_wrong], states["posterior"].detach().exp()
        return (
            sums
            | selection_sums(self.selection_head, true, states["false"], self.training)
            | {"bow": -bags[owners, targets.labels].sum()}
            | {"latent_entropy": torch.special.entr(chances).sum(), "latent_mass": chances.sum(0)}
        )

    def forward(self, batch: MicroBatch, precision: str = "fp32") -> dict[str, Tensor]:
        """Held-out likelihood is a mean over all latents, as the posterior has read the reply."""
        sums = super().forward(batch, precision)
        if not self.training:
            sums["marginal"] = self._marginal_nll(batch) if self.kinds else sums["generation"]
        return sums

    def _marginal_nll(self, batch: MicroBatch) -> Tensor:
        pack, targets = batch.pack, batch.targets
        totals = []
        for latent in self.latents:
            states = self.stack(pack, 0.0, self.added(pack, latent.expand(len(targets.sizes), -1)))
            totals.append(
                -by_run(self.stack.token_nll(states["reply"], targets.labels), targets.sizes)
            )
        return (math.log(self.kinds) - torch.stack(totals).logsumexp(0)).sum()

    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        nll = ratio(sums["marginal"], counts["reply_tokens"])
        scores = {"token_nll": nll, "perplexity": perplexity(nll)}
        if not self.kinds:
            return scores
        overall = float(torch.special.entr(sums["latent_mass"] / counts["generation"]).sum())
        return scores | {
            "selection_accuracy": ratio(sums["selected"], counts["selection"]),
            "latents_used": math.exp(overall),
            "latent_information": overall - float(sums["latent_entropy"]) / counts["generation"],
        }

    @torch.no_grad()
    def respond(self, excerpts: Sequence[Excerpt], decoding: Decoding) -> list[list[int]]:
        return best_of(self.candidates(excerpts, decoding), excerpts, self.fit)

    def candidates(self, excerpts: Sequence[Excerpt], decoding: Decoding) -> list[list[list[int]]]:
        """A reply for each latent."""
        count = min(decoding.candidates or self.kinds, self.kinds) or 1
        contexts = [self._context(unwritten(excerpt)) for excerpt in excerpts]
        prompts = [self._writing(c, joined([]), k) for c in contexts for k in range(count)]
        found = self.continued(prompts, self.search(decoding), keys_of(excerpts, count))
        return [[best for best, *_ in found[at : at + count]] for at in range(0, len(found), count)]

    def fit(self, excerpts: Sequence[Excerpt]) -> Tensor:
        if not (self.kinds and self.options["selects"]):
            return super().fit(excerpts)
        packed = self.packed([p.extra[1][0] for p in self.pieces_of(excerpts, REPLIES)])
        scores: Tensor = self.selection_head(self.stack(packed, 0.0, self.added(packed))["true"])
        return scores.flatten()
