"""BERT over BERT (Song et al. 2021): a second decoder rewrites a draft to fit the persona.

That decoder, `stack`, sees the draft's states only up to its own position, so no label leaks.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import READS, Excerpt, Piece, Views
from actwise.batches.packing import Passage, Segment, length
from actwise.model.cache import Cached
from actwise.model.crossing import CachedMemory, InTurn, PackedMemory, Reach
from actwise.model.decoding import Continuation, Decoding
from actwise.model.devices import granule
from actwise.model.spec import ModelSpec
from actwise.model.stack import Stack
from actwise.recipes.base import (
    REPLIES,
    Counts,
    Recipe,
    States,
    joined,
    keys_of,
    perplexity,
    ratio,
    unwritten,
)
from actwise.recipes.step import Method, MicroBatch
from actwise.shards.turn import Ints

_LEAST_CHANCE = 1e-6


@dataclass
class Drafting:
    inputs: Any
    replies: Any
    reach: Reach


@dataclass
class Targets:
    labels: Any
    relations: Any
    """Of each label: 0 in a dialog, 1 where it is entailed and -1 where it is contradicted."""
    drafting: Drafting | None
    personas: Any
    to_personas: Reach
    to_drafts: Reach


class Bob(Recipe):
    losses: ClassVar[tuple[str, ...]] = ("generation", "rewrite", "entailed", "contradicted")
    reads = (*READS, "memory")
    decoding = Decoding(min_tokens=3)
    grounding = ("persona",)
    stack: InTurn

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.encoder, self.draft, self.stack = Stack(spec), InTurn(spec), InTurn(spec)

    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]:
        """An inference pair's premise takes the persona's place, and it has no draft."""
        most = self.spec.limits.context
        for at in excerpt.replies:
            turn, query = excerpt.turns[at], excerpt.turns[at - 1].tokens
            persona = self._enclosed((query if turn.relation else joined(turn.persona))[:most])
            inputs = []
            if not turn.relation:
                asked = Segment(self._enclosed(query[-most:]), first_position=len(persona))
                rows = len(persona) + len(asked.tokens)
                inputs = [
                    s._replace(sees=rows, read="memory") for s in (Segment(persona, 1), asked)
                ]
            reply = Segment(self.layout.opened(turn.tokens), causal=True, read="reply")
            others = len(persona) + length(inputs) + len(reply.tokens) * bool(inputs)
            yield Piece([[reply]], [turn], 0, ([Segment(persona, read="memory")], inputs), others)

    def _enclosed(self, tokens: Ints) -> Ints:
        return joined([[self.spec.bos], tokens, [self.spec.eos]])

    def targets(self, pieces: Sequence[Piece], views: Views, progress: float) -> tuple[Any, Counts]:
        step, sizes = granule(self.device), [length(piece.passages[0]) for piece in pieces]
        relations = np.repeat([piece.replies[0].relation for piece in pieces], sizes)
        drafting = None
        if dialogs := [piece for piece in pieces if piece.extra[1]]:
            replies, inputs = [p.passages[0] for p in dialogs], [p.extra[1] for p in dialogs]
            reach = Reach.of(list(map(length, replies)), list(map(length, inputs)), step)
            drafting = Drafting(self.packed(inputs), self.packed(replies), reach)
        personas = [piece.extra[0] for piece in pieces]
        drafted = [size * bool(piece.extra[1]) for size, piece in zip(sizes, pieces)]
        rewrites = not (0 < progress <= self.options["warmup_share"])
        targets = Targets(
            self.labels(pieces),
            relations,
            drafting,
            self.packed(personas) if rewrites else None,
            Reach.of(sizes, list(map(length, personas)), step),
            Reach.of(sizes, drafted, step, causal=True),
        )
        tokens = {name: int(np.sum(relations == code)) for name, code in _RELATIONS.items()}
        counts = {name: count * rewrites for name, count in tokens.items()}
        return targets, counts | {"generation": tokens["rewrite"]}

    def states(self, batch: MicroBatch) -> States:
        targets, shape, rate = batch.targets, self.spec.shape, self.rate
        drafts = self.draft.slot[None][:0]
        if drafting := targets.drafting:
            encoded = self.encoder(drafting.inputs, rate)["memory"]
            memory = PackedMemory([encoded] * shape.layers, drafting.reach, shape.heads, rate)
            drafts = self.draft(drafting.replies, rate, None, None, [memory])["reply"]
        if targets.personas is None:
            return {"draft": drafts}
        personas = self.stack.self_attended(targets.personas, rate)
        memories = [
            PackedMemory(personas, targets.to_personas, shape.heads, rate),
            PackedMemory([drafts] * shape.layers, targets.to_drafts, shape.heads, rate),
        ]
        return {
            "draft": drafts,
            "reply": self.stack(batch.pack, rate, None, None, memories)["reply"],
        }

    def sums(self, states: States, targets: Targets) -> dict[str, Tensor]:
        rows = {name: targets.relations == code for name, code in _RELATIONS.items()}
        sums = {
            "generation": self.draft.summed_nll(states["draft"], targets.labels[rows["rewrite"]])
        }
        if "reply" not in states:
            return sums | dict.fromkeys(_RELATIONS, sums["generation"] * 0)
        parts = {name: (states["reply"][some], targets.labels[some]) for name, some in rows.items()}
        against = self.stack.token_nll(*parts.pop("contradicted"))
        sums |= {name: self.stack.summed_nll(*part) for name, part in parts.items()}
        sums["contradicted"] = unlikelihood(against).sum()
        return sums if self.training else sums | {"contradicted_nll": against.sum()}

    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        nll, draft, entailed, contradicted = (
            ratio(sums[name], counts[name.removesuffix("_nll")])
            for name in ("rewrite", "generation", "entailed", "contradicted_nll")
        )
        agreeing, opposed = perplexity(entailed), perplexity(contradicted)
        return {
            "token_nll": nll,
            "perplexity": perplexity(nll),
            "draft_perplexity": perplexity(draft),
            "p_ent": agreeing,
            "p_ctd": opposed,
            "delta_p": opposed - agreeing if agreeing and opposed else None,
        }

    @torch.no_grad()
    def respond(self, excerpts: Sequence[Excerpt], decoding: Decoding) -> list[list[int]]:
        asked = [e._replace(turns=[t._replace(relation=0) for t in e.turns]) for e in excerpts]
        pieces = self.pieces_of(list(map(unwritten, asked)), REPLIES)

        def start(chosen: list[int], room: int) -> Continuation:
            return _Rewriting(self, [pieces[at] for at in chosen], room)

        lengths, room = [2 * piece.rows() for piece in pieces], self.spec.shape.positions - 1
        found = self.search(decoding).run(start, lengths, keys_of(excerpts), room)
        return [best for best, *_ in found]


_RELATIONS = {"rewrite": 0, "entailed": 1, "contradicted": -1}


def unlikelihood(nll: Tensor) -> Tensor:
    """-log(1 - p), from -log p."""
    return -(-torch.expm1(-nll.float())).clamp(min=_LEAST_CHANCE).log()


class _Rewriting:
    """Both decoders advance together, the draft's on the rewrite's own tokens."""

    def __init__(self, model: Bob, pieces: Sequence[Piece], room: int) -> None:
        layers, heads = model.spec.shape.layers, model.spec.shape.heads
        openings = [piece.passages[0] for piece in pieces]
        personas, inputs = ([piece.extra[part] for piece in pieces] for part in (0, 1))

        def memory(
            states: Sequence[Tensor], passages: Sequence[Passage], room: int = 0
        ) -> CachedMemory:
            return CachedMemory(states, list(map(length, passages)), heads, room)

        encoded = memory([model.encoder(model.packed(inputs))["memory"]] * layers, inputs)
        self.draft = Cached(model.draft, openings, room, memories=[encoded])
        self.drafted = memory([self.draft.states] * layers, openings, room)
        persona = memory(model.stack.self_attended(model.packed(personas), 0.0), personas)
        self.rewrite = Cached(model.stack, openings, room, memories=[persona, self.drafted])

    def logits(self) -> Tensor:
        return self.rewrite.logits()

    def feed(self, tokens: Tensor) -> None:
        self.draft.feed(tokens)
        self.drafted.newest = self.draft.states
        self.rewrite.feed(tokens)

    def keep(self, rows: Tensor) -> None:
        self.draft.keep(rows)
        self.rewrite.keep(rows)
