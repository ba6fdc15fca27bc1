"""PLATO (Bao et al. 2020): a discrete latent picks the kind of reply."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from actwise.batches.hashing import uniform
from actwise.batches.layouts import (
    MAX_TURNS,
    OUTPUT_NAMES,
    Example,
    Piece,
    TurnLayout,
    Views,
    with_slot_bidirectional,
)
from actwise.batches.packing import SLOT, Pack, Segment, TokenSequence, length
from actwise.generation.settings import CONVERSATION, Decoding
from actwise.model.spec import ModelSpec
from actwise.recipes.base import (
    REPLIES,
    Counts,
    Recipe,
    States,
    best_of,
    joined,
    perplexity,
    random_keys,
    ratio,
    segment_sums,
    split_replies,
    without_reply,
)
from actwise.recipes.heads import score_head, selection_sums
from actwise.recipes.plato.settings import PlatoSettings
from actwise.recipes.step import Method, MicroBatch, Targets
from actwise.shards.turn import Ints

_TEMPERATURE = 0.67
_KNOWLEDGE, _LATENT = 2, 3
"""Roles beyond the two speakers'. A latent slot's position names its latent."""
_SENTENCE_TOKENS, _KNOWLEDGE_TOKENS = 16, 256


class Recognition(NamedTuple):
    """A piece's input to the posterior."""

    random_key: int
    sequences: list[TokenSequence]
    """The context with the true reply, and perhaps with a wrong one."""


@dataclass
class PlatoTargets(Targets):
    sizes: Tensor
    """The number of labels of each reply."""
    recognition: Pack[Tensor] | None
    with_negative: Tensor
    """The replies that have a wrong one beside them."""
    gumbel_noise: Tensor


class Plato(Recipe[PlatoTargets]):
    Settings = PlatoSettings
    settings: PlatoSettings
    output_names = (*OUTPUT_NAMES, "latent")
    decoding = CONVERSATION.changed(beams=5)
    grounding = ("persona", "knowledge")
    layout: TurnLayout

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        width, self.kinds = spec.config.hidden_size, self.settings.latents
        self.knowledge_role = nn.Parameter(torch.randn(width) * 0.02)
        if self.kinds:
            self.latents = nn.Parameter(torch.randn(self.kinds, width) * 0.02)
            self.posterior = nn.Linear(width, self.kinds, bias=False)
            self.bag = nn.Parameter(torch.randn(spec.config.vocab_size, width) * 0.02)
            self.selection_head = score_head(width)

    def views(self, training: bool) -> Views:
        selects = bool(self.kinds) and (self.weights["selection"] > 0 or not training)
        return Views(act=False, selection=selects)

    def pieces(self, example: Example, views: Views) -> Iterator[Piece]:
        for one in split_replies([example]):
            (at,), context = one.replies, self._context(one)
            turn = one.turns[at]
            recognition = [self._recognised(context, turn.tokens, "true")] if self.kinds else []
            if selected := views.selection and at in one.negatives:
                recognition.append(self._recognised(context, one.negatives[at], "false"))
            extra = Recognition(random_keys([one])[0], recognition)
            sequence = self._writing(context, turn.tokens, 0)
            yield Piece([sequence], [turn], selected, extra, sum(map(length, recognition)))

    def _context(self, example: Example) -> TokenSequence:
        (at,) = example.replies
        turn, budget = example.turns[at], _KNOWLEDGE_TOKENS
        sentences = [s[:_SENTENCE_TOKENS] for s in (*turn.persona, *turn.knowledge)][
            -MAX_TURNS - 1 :
        ]
        while sum(map(len, sentences)) + len(sentences) > budget:
            del sentences[0]
        return self.layout.context(example.turns[max(0, at - MAX_TURNS) : at], turn.speaker) + [
            Segment(self.layout.closed(tokens), _KNOWLEDGE, number)
            for number, tokens in enumerate(sentences)
        ]

    def _recognised(self, context: TokenSequence, reply: Ints, output: str) -> TokenSequence:
        whole = np.append(self.layout.opened(reply), self.spec.eos)
        return with_slot_bidirectional(output, [*context, Segment(whole)])

    def _writing(self, context: TokenSequence, reply: Ints, latent: int) -> TokenSequence:
        slot = Segment(np.array([SLOT]), _LATENT, first_position=latent, output="latent")
        seen = [slot, *context] if self.kinds else context
        rows = length(seen)
        written = Segment(
            self.layout.opened(reply), prefix_length=rows, causal=True, output="reply"
        )
        return [*(segment._replace(prefix_length=rows) for segment in seen), written]

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[PlatoTargets, Counts]:
        sizes = torch.tensor([len(self.layout.labels(p.replies[0].tokens)) for p in pieces])
        extras = [piece.extra_as(Recognition) for piece in pieces]
        keys, draw = [extra.random_key for extra in extras], int(progress * 2**40)
        draws = np.array([uniform(keys, draw, kind) for kind in range(self.kinds)]).T
        recognition = [sequence for extra in extras for sequence in extra.sequences]
        targets = PlatoTargets(
            torch.from_numpy(self.labels(pieces)),
            sizes,
            self.packed(recognition) if recognition else None,
            torch.from_numpy(np.flatnonzero([piece.selections for piece in pieces])),
            torch.from_numpy(-np.log(-np.log(draws.clip(1e-12)))).float(),
        )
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

    def states(self, batch: MicroBatch[PlatoTargets]) -> States:
        pack, recognition = batch.pack, batch.targets.recognition
        if recognition is None:
            return super().states(batch)
        recognised = self.stack(recognition, self.dropout_rate, self.added(recognition))
        # The scale keeps Adam from driving every reply to one latent in the first steps.
        logits = self.posterior(recognised["true"]) / math.sqrt(self.spec.config.hidden_size)
        posterior = logits.float().log_softmax(-1)
        if self.training:
            latents = ((posterior + batch.targets.gumbel_noise) / _TEMPERATURE).softmax(
                -1
            ) @ self.latents
        else:
            latents = self.latents[posterior.argmax(-1)]
        states: States = self.stack(pack, self.dropout_rate, self.added(pack, latents))
        return (
            states
            | {name: recognised[name] for name in ("true", "false")}
            | {"posterior": posterior}
        )

    def sums(self, states: States, targets: PlatoTargets) -> dict[str, Tensor]:
        sums = super().sums(states, targets)
        if not self.kinds:
            return sums | dict.fromkeys(("bow", "selection"), sums["generation"] * 0)
        bags = (states["latent"] @ self.bag.T).float().log_softmax(-1)
        owners = torch.repeat_interleave(targets.sizes, output_size=len(targets.labels))
        true, probabilities = (
            states["true"][targets.with_negative],
            states["posterior"].detach().exp(),
        )
        return (
            sums
            | selection_sums(self.selection_head, true, states["false"], self.training)
            | {"bow": -bags[owners, targets.labels].sum()}
            | {
                "latent_entropy": torch.special.entr(probabilities).sum(),
                "latent_mass": probabilities.sum(0),
            }
        )

    def forward(
        self, batch: MicroBatch[PlatoTargets], precision: str = "fp32"
    ) -> dict[str, Tensor]:
        """Held-out likelihood is a mean over all latents, as the posterior has read the reply."""
        sums = super().forward(batch, precision)
        if not self.training:
            sums["marginal"] = self._marginal_nll(batch) if self.kinds else sums["generation"]
        return sums

    def _marginal_nll(self, batch: MicroBatch[PlatoTargets]) -> Tensor:
        pack, targets = batch.pack, batch.targets
        totals = []
        for latent in self.latents:
            states = self.stack(pack, 0.0, self.added(pack, latent.expand(len(targets.sizes), -1)))
            totals.append(
                -segment_sums(self.stack.token_nll(states["reply"], targets.labels), targets.sizes)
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
    def respond(self, examples: Sequence[Example], decoding: Decoding) -> list[list[int]]:
        return best_of(self.candidates(examples, decoding), examples, self.fit)

    def candidates(self, examples: Sequence[Example], decoding: Decoding) -> list[list[list[int]]]:
        """A reply for each latent."""
        count = min(decoding.candidates or self.kinds, self.kinds) or 1
        contexts = [self._context(without_reply(example)) for example in examples]
        prompts = [self._writing(c, joined([]), k) for c in contexts for k in range(count)]
        search = self.reply_search(decoding, examples, count)
        found = self.generate(prompts, search, random_keys(examples, count))
        return [[best for best, *_ in found[at : at + count]] for at in range(0, len(found), count)]

    def fit(self, examples: Sequence[Example]) -> Tensor:
        if not (self.kinds and self.settings.selects):
            return super().fit(examples)
        pieces = self.pieces_of(examples, REPLIES)
        packed = self.packed([piece.extra_as(Recognition).sequences[0] for piece in pieces])
        scores: Tensor = self.selection_head(self.stack(packed, 0.0, self.added(packed))["true"])
        return scores.flatten()
