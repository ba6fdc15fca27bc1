"""What single- and multi-input transfer (Golovanov et al. 2019) share: markings and losses."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import OUTPUT_NAMES, Example, Piece, Views
from actwise.batches.packing import Pack, Segment, TokenSequence
from actwise.corpus.text.overlap import unigram_f1
from actwise.generation.settings import CONVERSATION, Decoding
from actwise.model.backbone import Backbone
from actwise.model.cross_attention import CrossMask
from actwise.model.spec import ModelSpec
from actwise.recipes.base import (
    Counts,
    Recipe,
    States,
    joined,
    random_keys,
    segment_sums,
    split_replies,
)
from actwise.recipes.heads import score_head
from actwise.recipes.step import Method, Step, Targets
from actwise.recipes.transfer.settings import TransferSettings
from actwise.shards.turn import Ints

REPLY, PARTNER, OWN, FACTS = range(4)
"""The parts, as roles. Each has an opening and a closing marker at the vocabulary's end."""
_SMOOTHING = 0.1
_GUESS_TOKENS = 128
"""The longest reply that the risk loss decodes."""
_GUESSING = Decoding(beams=3, length_penalty=0.6)
"""For the risk loss."""


class Guesses(NamedTuple):
    """The beams that `explore` decodes, for the risk loss."""

    beams: list[list[int]]


class Inputs(NamedTuple):
    encoded: list[TokenSequence]
    """What an encoder reads."""
    guesses: list[list[int]]


@dataclass
class Contexts:
    """The encoder's part of a multi-input batch."""

    pack: Pack[Tensor]
    facts: CrossMask
    history: CrossMask
    predicts: Tensor
    """The encoder's tokens, facts first, that have a next token to predict."""


@dataclass
class TransferTargets(Targets):
    context_labels: Tensor
    true_ends: Tensor
    """The last token of each true reply that has a wrong one beside it, and of that one."""
    false_ends: Tensor
    guess_labels: Tensor
    guess_sizes: Tensor
    costs: Tensor
    """[examples, beams]: 1 - F1 of each guess, and NaN where there is none."""
    contexts: Contexts | None = None


class Transfer(Recipe[TransferTargets]):
    Settings = TransferSettings
    settings: TransferSettings
    output_names: ClassVar[tuple[str, ...]] = (*OUTPUT_NAMES, "context", "guess")
    decoding = CONVERSATION.changed(beams=_GUESSING.beams, length_penalty=0.6)
    grounding = ("persona",)

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        assert tokenizer
        self.marking, first = self.settings.marking, spec.config.vocab_size - self.settings.markers
        self.first_marker = first
        self.marks = {part: (first + 2 * part, first + 2 * part + 1) for part in range(4)}
        if self.marking == "natural":
            quote, stop = (tokenizer.encode(mark, add_special_tokens=False).ids[0] for mark in '".')
            self.marks = dict.fromkeys(self.marks, (quote, quote)) | {FACTS: (stop, stop)}
        bos, eos = self.marks[REPLY]
        self.layout = dataclasses.replace(self.layout, bos=bos, eos=eos)
        self.choice_head = score_head(spec.config.hidden_size)
        self.explores = self.weights["risk"] > 0

    def framed(
        self, facts: TokenSequence, history: TokenSequence, replies: TokenSequence, views: Views
    ) -> tuple[TokenSequence, list[TokenSequence]]:
        """The sequence of the replies, and those that an encoder reads."""
        raise NotImplementedError

    def pieces(self, example: Example, views: Views) -> Iterator[Piece]:
        most = self.spec.limits.context
        for one in split_replies([example]):
            (at,) = one.replies
            turn, history, budget = one.turns[at], [], most
            for earlier in reversed(one.turns[:at]):
                if budget > 0:
                    part = OWN if earlier.speaker == turn.speaker else PARTNER
                    history.append(Segment(self._marked(earlier.tokens, part)[-budget:], part))
                    budget -= len(history[-1].tokens)
            facts = [Segment(self._marked(joined(turn.persona), FACTS)[:most], FACTS)] * bool(
                turn.persona
            )
            guesses = one.found.beams if isinstance(one.found, Guesses) else []
            wrong = [one.negatives[at]] if views.selection and at in one.negatives else []
            replies = [
                Segment(
                    self.layout.opened(np.array(tokens, np.int64)),
                    REPLY,
                    causal=True,
                    output=output,
                )
                for output, some in (("guess", guesses), ("false", wrong), ("reply", [turn.tokens]))
                for tokens in some
            ]
            sequence, encoded = self.framed(facts, history[::-1], replies, views)
            rows = sum(len(segment.tokens) for p in encoded for segment in p)
            yield Piece([sequence], [turn], len(wrong), Inputs(encoded, guesses), rows)

    def _marked(self, tokens: Ints, part: int) -> Ints:
        opening, closing = self.marks[part]
        return joined([tokens] if self.marking == "embeddings" else [[opening], tokens, [closing]])

    def added(self, pack: Pack[Tensor]) -> Tensor | None:
        return self.type_vectors(self.stack, pack)

    def type_vectors(self, stack: Backbone, pack: Pack[Tensor]) -> Tensor | None:
        has_types = self.marking in ("embeddings", "both")
        return stack.tokens(self.first_marker + 2 * pack.roles) if has_types else None

    def context_labels(self, piece: Piece) -> Ints:
        raise NotImplementedError

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[TransferTargets, Counts]:
        sizes = np.array([len(self.layout.labels(piece.replies[0].tokens)) for piece in pieces])
        wrong = [
            len(s.tokens) for piece in pieces for s in piece.sequences[0] if s.output == "false"
        ]
        beams = [piece.extra_as(Inputs).guesses for piece in pieces]
        guesses = [self.layout.labels(joined([guess])) for some in beams for guess in some]
        costs = np.full((len(pieces), _GUESSING.beams), np.nan, np.float32)
        for row, piece, some in zip(costs, pieces, beams):
            for at, guess in enumerate(some):
                row[at] = 1 - unigram_f1(self.text(guess), self.text(piece.replies[0].tokens))
        arrays = (
            self.labels(pieces),
            joined([self.context_labels(piece) for piece in pieces if views.context]),
            (sizes.cumsum() - 1)[[bool(piece.selections) for piece in pieces]],
            joined([wrong]).cumsum() - 1,
            joined(guesses),
            joined([list(map(len, guesses))]),
            costs[~np.isnan(costs[:, 0])],
        )
        tensors: list[Any] = list(map(torch.from_numpy, arrays))
        targets = TransferTargets(*tensors)
        return targets, {
            "generation": len(targets.labels),
            "context": len(targets.context_labels),
            "choice": len(wrong),
            "risk": len(targets.costs),
        }

    def sums(self, states: States, targets: TransferTargets) -> dict[str, Tensor]:
        true, false = (
            self.choice_head(states[name][ends]).float()
            for name, ends in (("reply", targets.true_ends), ("false", targets.false_ends))
        )
        nll = self.stack.token_nll(states["guess"], targets.guess_labels)
        means = -segment_sums(nll, targets.guess_sizes) / targets.guess_sizes
        scores = torch.full_like(targets.costs, -torch.inf).masked_scatter(
            ~targets.costs.isnan(), means
        )
        return {
            "generation": self.smoothed_nll(states["reply"], targets.labels),
            "choice": F.softplus(false - true).sum(),
            "risk": (scores.softmax(-1) * targets.costs.nan_to_num()).sum(),
        }

    def smoothed_nll(self, states: Tensor, labels: Tensor) -> Tensor:
        """Smoothing needs only the sum of the logits, which is one product. Scoring has none."""
        nll, table = self.stack.summed_nll(states, labels), self.stack.head()
        if not self.training:
            return nll
        right = (states * table[labels]).sum()
        others = ((states.sum(0) * table.sum(0)).sum() - right) / (len(table) - 1)
        return torch.add(nll, right - others, alpha=_SMOOTHING)

    @torch.no_grad()
    def explore(
        self, examples: list[Example], step: Step
    ) -> tuple[list[Example], dict[str, float]]:
        single = split_replies(examples)
        most = min(_GUESS_TOKENS, self.spec.limits.utterance)
        found = self.written(single, _GUESSING.changed(max_tokens=most))
        return [e._replace(found=Guesses(some)) for e, some in zip(single, found)], {}

    @torch.no_grad()
    def respond(self, examples: Sequence[Example], decoding: Decoding) -> list[list[int]]:
        return [best for best, *_ in self.written(examples, decoding)]

    def written(self, examples: Sequence[Example], decoding: Decoding) -> list[list[list[int]]]:
        search = self.reply_search(decoding, examples)
        return self.generate(self.prompts(examples), search, random_keys(examples))
