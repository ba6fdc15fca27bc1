"""BERT over BERT (Song et al. 2021): a second decoder rewrites a draft to fit the persona.

That decoder, `stack`, sees the draft's states only up to its own position, so no label leaks.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import OUTPUT_NAMES, Example, Piece, Views
from actwise.batches.packing import Pack, Segment, TokenSequence, length
from actwise.generation.cache import CachedMemory, DecodingState
from actwise.generation.search import Continuation
from actwise.generation.settings import CONVERSATION, Decoding
from actwise.model.cross_attention import CrossMask, PackedMemory, SerialCrossStack
from actwise.model.spec import ModelSpec
from actwise.recipes.base import (
    REPLIES,
    Counts,
    Recipe,
    States,
    joined,
    perplexity,
    random_keys,
    ratio,
    without_reply,
)
from actwise.recipes.bob.settings import BobSettings
from actwise.recipes.step import Method, MicroBatch, Targets
from actwise.shards.turn import Ints

_LEAST_CHANCE = 1e-6


class EncoderInputs(NamedTuple):
    persona: TokenSequence
    persona_and_query: TokenSequence
    """Empty for an inference pair."""


@dataclass
class Drafting:
    inputs: Pack[Tensor]
    replies: Pack[Tensor]
    mask: CrossMask


@dataclass
class BobTargets(Targets):
    relations: Tensor
    """Of each label: 0 in a dialog, 1 where it is entailed and -1 where it is contradicted."""
    drafting: Drafting
    personas: Pack[Tensor] | None
    to_personas: CrossMask
    to_drafts: CrossMask


class Bob(Recipe[BobTargets]):
    Settings = BobSettings
    settings: BobSettings
    output_names = (*OUTPUT_NAMES, "memory")
    decoding = CONVERSATION.changed(min_tokens=3)
    grounding = ("persona",)
    stack: SerialCrossStack

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.encoder = self.new_backbone()
        self.draft, self.stack = SerialCrossStack(spec), SerialCrossStack(spec)

    def pieces(self, example: Example, views: Views) -> Iterator[Piece]:
        """An inference pair's premise takes the persona's place, and it has no draft."""
        most = self.spec.limits.context
        for at in example.replies:
            turn, query = example.turns[at], example.turns[at - 1].tokens
            persona = self._enclosed((query if turn.relation else joined(turn.persona))[:most])
            inputs = []
            if not turn.relation:
                asked = Segment(self._enclosed(query[-most:]), first_position=len(persona))
                rows = len(persona) + len(asked.tokens)
                inputs = [
                    s._replace(prefix_length=rows, output="memory")
                    for s in (Segment(persona, 1), asked)
                ]
            reply = Segment(self.layout.opened(turn.tokens), causal=True, output="reply")
            others = len(persona) + length(inputs) + len(reply.tokens) * bool(inputs)
            extra = EncoderInputs([Segment(persona, output="memory")], inputs)
            yield Piece([[reply]], [turn], 0, extra, others)

    def _enclosed(self, tokens: Ints) -> Ints:
        return joined([[self.spec.bos], tokens, [self.spec.eos]])

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[BobTargets, Counts]:
        step, sizes = self.padding_multiple, [length(piece.sequences[0]) for piece in pieces]
        relations = np.repeat([piece.replies[0].relation for piece in pieces], sizes)
        personas, inputs = zip(*(piece.extra_as(EncoderInputs) for piece in pieces))
        queries = list(filter(None, inputs))
        replies = [piece.sequences[0] for piece, some in zip(pieces, inputs) if some]
        mask = CrossMask.of([*map(length, replies)] or [1], [*map(length, queries)] or [0], step)
        drafting = Drafting(self.packed(queries), self.packed(replies), mask)
        drafted = [size if some else 0 for size, some in zip(sizes, inputs)]
        rewrites = not (0 < progress <= self.settings.warmup_share)
        targets = BobTargets(
            torch.from_numpy(self.labels(pieces)),
            torch.from_numpy(relations),
            drafting,
            self.packed(personas) if rewrites else None,
            CrossMask.of(sizes, list(map(length, personas)), step),
            CrossMask.of(sizes, drafted, step, causal=True),
        )
        tokens = {name: int(np.sum(relations == code)) for name, code in _RELATIONS.items()}
        counts = {name: count * rewrites for name, count in tokens.items()}
        return targets, counts | {"generation": tokens["rewrite"]}

    def states(self, batch: MicroBatch[BobTargets]) -> States:
        targets, config, dropout_rate = batch.targets, self.spec.config, self.dropout_rate
        drafting = targets.drafting
        encoded = self.encoder(drafting.inputs, dropout_rate)["memory"]
        memory = PackedMemory(
            [encoded] * config.num_layers, drafting.mask, config.num_heads, dropout_rate
        )
        drafts = self.draft(drafting.replies, dropout_rate, None, None, [memory])["reply"]
        if targets.personas is None:
            return {"draft": drafts}
        personas = self.stack.self_attention_states(targets.personas, dropout_rate)
        memories = [
            PackedMemory(personas, targets.to_personas, config.num_heads, dropout_rate),
            PackedMemory(
                [drafts] * config.num_layers, targets.to_drafts, config.num_heads, dropout_rate
            ),
        ]
        return {
            "draft": drafts,
            "reply": self.stack(batch.pack, dropout_rate, None, None, memories)["reply"],
        }

    def sums(self, states: States, targets: BobTargets) -> dict[str, Tensor]:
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
    def respond(self, examples: Sequence[Example], decoding: Decoding) -> list[list[int]]:
        asked = [e._replace(turns=[t._replace(relation=0) for t in e.turns]) for e in examples]
        pieces = self.pieces_of(list(map(without_reply, asked)), REPLIES)

        def start(chosen: list[int], max_new_tokens: int) -> Continuation:
            return _Rewriting(self, [pieces[at] for at in chosen], max_new_tokens)

        lengths, max_new_tokens = (
            [2 * piece.num_tokens() for piece in pieces],
            self.spec.config.max_positions - 1,
        )
        search = self.reply_search(decoding, examples)
        found = search.run(start, lengths, random_keys(examples), max_new_tokens)
        return [best for best, *_ in found]


_RELATIONS = {"rewrite": 0, "entailed": 1, "contradicted": -1}


def unlikelihood(nll: Tensor) -> Tensor:
    """-log(1 - p), from -log p."""
    return -(-torch.expm1(-nll.float())).clamp(min=_LEAST_CHANCE).log()


class _Rewriting:
    """Both decoders advance together, the draft's on the rewrite's own tokens."""

    def __init__(self, model: Bob, pieces: Sequence[Piece], max_new_tokens: int) -> None:
        layers, heads = model.spec.config.num_layers, model.spec.config.num_heads
        openings = [piece.sequences[0] for piece in pieces]
        personas, inputs = zip(*(piece.extra_as(EncoderInputs) for piece in pieces))

        def memory(
            states: Sequence[Tensor], sequences: Sequence[TokenSequence], max_new_tokens: int = 0
        ) -> CachedMemory:
            return CachedMemory(states, list(map(length, sequences)), heads, max_new_tokens)

        encoded = memory([model.encoder(model.packed(inputs))["memory"]] * layers, inputs)
        self.draft = DecodingState(model.draft, openings, max_new_tokens, memories=[encoded])
        self.drafted = memory([self.draft.states] * layers, openings, max_new_tokens)
        persona = memory(model.stack.self_attention_states(model.packed(personas), 0.0), personas)
        self.rewrite = DecodingState(
            model.stack, openings, max_new_tokens, memories=[persona, self.drafted]
        )

    def logits(self) -> Tensor:
        return self.rewrite.logits()

    def feed(self, tokens: Tensor) -> None:
        self.draft.feed(tokens)
        self.drafted.newest = self.draft.states
        self.rewrite.feed(tokens)

    def keep(self, rows: Tensor) -> None:
        self.draft.keep(rows)
        self.rewrite.keep(rows)
