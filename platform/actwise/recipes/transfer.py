"""What single- and multi-input transfer (Golovanov et al. 2019) share: markings and losses."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import READS, Excerpt, Piece, Views
from actwise.batches.packing import Pack, Passage, Segment
from actwise.model.decoding import Decoding
from actwise.model.spec import ModelSpec
from actwise.model.stack import Stack
from actwise.recipes.base import Counts, Recipe, States, by_run, joined, keys_of, one_by_one
from actwise.recipes.selection import score_head
from actwise.recipes.step import Method, Step
from actwise.shards.turn import Ints
from actwise.tasks.overlap import unigram_f1

REPLY, PARTNER, OWN, FACTS = range(4)
"""The parts, as roles. Each has an opening and a closing marker at the vocabulary's end."""
_SMOOTHING = 0.1
_GUESS_TOKENS = 128
"""The longest reply that the risk loss decodes."""


@dataclass
class Targets:
    labels: Any
    context_labels: Any
    true_ends: Any
    """The last row of each true reply that has a wrong one beside it, and of that one."""
    false_ends: Any
    guess_labels: Any
    guess_sizes: Any
    costs: Any
    """[examples, beams]: 1 - F1 of each guess, and NaN where there is none."""
    contexts: Any = None


class Transfer(Recipe):
    losses: ClassVar[tuple[str, ...]] = ("generation", "context", "choice", "risk")
    reads: ClassVar[tuple[str, ...]] = (*READS, "context", "guess")
    decoding = Decoding(beams=3, length_penalty=0.6)
    grounding = ("persona",)

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        assert tokenizer
        self.marking, first = self.options["marking"], spec.shape.vocabulary - 8
        self.first_marker = first
        self.marks = {part: (first + 2 * part, first + 2 * part + 1) for part in range(4)}
        if self.marking == "natural":
            quote, stop = (tokenizer.encode(mark, add_special_tokens=False).ids[0] for mark in '".')
            self.marks = dict.fromkeys(self.marks, (quote, quote)) | {FACTS: (stop, stop)}
        bos, eos = self.marks[REPLY]
        self.layout = dataclasses.replace(self.layout, bos=bos, eos=eos)
        self.choice_head = score_head(spec.shape.width)
        self.explores = self.weights["risk"] > 0

    def framed(
        self, facts: Passage, history: Passage, replies: Passage, views: Views
    ) -> tuple[Passage, list[Passage]]:
        """The passage of the replies, and those that an encoder reads."""
        raise NotImplementedError

    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]:
        most = self.spec.limits.context
        for one in one_by_one([excerpt]):
            (at,) = one.replies
            turn, history, room = one.turns[at], [], most
            for earlier in reversed(one.turns[:at]):
                if room > 0:
                    part = OWN if earlier.speaker == turn.speaker else PARTNER
                    history.append(Segment(self._marked(earlier.tokens, part)[-room:], part))
                    room -= len(history[-1].tokens)
            facts = [Segment(self._marked(joined(turn.persona), FACTS)[:most], FACTS)] * bool(
                turn.persona
            )
            guesses = (one.found or {}).get(at, [])
            wrong = [one.negatives[at]] if views.selection and at in one.negatives else []
            replies = [
                Segment(
                    self.layout.opened(np.array(tokens, np.int64)), REPLY, causal=True, read=read
                )
                for read, some in (("guess", guesses), ("false", wrong), ("reply", [turn.tokens]))
                for tokens in some
            ]
            passage, encoded = self.framed(facts, history[::-1], replies, views)
            rows = sum(len(segment.tokens) for p in encoded for segment in p)
            yield Piece([passage], [turn], len(wrong), (encoded, guesses), rows)

    def _marked(self, tokens: Ints, part: int) -> Ints:
        opening, closing = self.marks[part]
        return joined([tokens] if self.marking == "embeddings" else [[opening], tokens, [closing]])

    def added(self, pack: Pack[Tensor]) -> Tensor | None:
        return self.type_vectors(self.stack, pack)

    def type_vectors(self, stack: Stack, pack: Pack[Tensor]) -> Tensor | None:
        has_types = self.marking in ("embeddings", "both")
        return stack.tokens(self.first_marker + 2 * pack.roles) if has_types else None

    def context_labels(self, piece: Piece) -> Ints:
        raise NotImplementedError

    def targets(self, pieces: Sequence[Piece], views: Views, progress: float) -> tuple[Any, Counts]:
        sizes = np.array([len(self.layout.labels(piece.replies[0].tokens)) for piece in pieces])
        wrong = [len(s.tokens) for piece in pieces for s in piece.passages[0] if s.read == "false"]
        guesses = [self.layout.labels(joined([g])) for piece in pieces for g in piece.extra[1]]
        costs = np.full((len(pieces), self.decoding.beams), np.nan, np.float32)
        for row, piece in zip(costs, pieces):
            for at, guess in enumerate(piece.extra[1]):
                row[at] = 1 - unigram_f1(self.text(guess), self.text(piece.replies[0].tokens))
        targets = Targets(
            self.labels(pieces),
            joined([self.context_labels(piece) for piece in pieces if views.context]),
            (sizes.cumsum() - 1)[[bool(piece.selections) for piece in pieces]],
            joined([wrong]).cumsum() - 1,
            joined(guesses),
            joined([list(map(len, guesses))]),
            costs[~np.isnan(costs[:, 0])],
        )
        return targets, {
            "generation": len(targets.labels),
            "context": len(targets.context_labels),
            "choice": len(wrong),
            "risk": len(targets.costs),
        }

    def sums(self, states: States, targets: Targets) -> dict[str, Tensor]:
        true, false = (
            self.choice_head(states[name][ends]).float()
            for name, ends in (("reply", targets.true_ends), ("false", targets.false_ends))
        )
        nll = self.stack.token_nll(states["guess"], targets.guess_labels)
        means = -by_run(nll, targets.guess_sizes) / targets.guess_sizes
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
        right = (states * self.stack.tokens(labels)).sum()
        others = ((states.sum(0) * table.sum(0)).sum() - right) / (len(table) - 1)
        return torch.add(nll, right - others, alpha=_SMOOTHING)

    @torch.no_grad()
    def explore(
        self, excerpts: list[Excerpt], step: Step
    ) -> tuple[list[Excerpt], dict[str, float]]:
        single = one_by_one(excerpts)
        most = min(_GUESS_TOKENS, self.spec.limits.utterance)
        found = self.written(single, self.decoding.changed(max_tokens=most))
        return [e._replace(found={e.replies[0]: some}) for e, some in zip(single, found)], {}

    @torch.no_grad()
    def respond(self, excerpts: Sequence[Excerpt], decoding: Decoding) -> list[list[int]]:
        return [best for best, *_ in self.written(excerpts, decoding)]

    def written(self, excerpts: Sequence[Excerpt], decoding: Decoding) -> list[list[list[int]]]:
        return self.continued(self.prompts(excerpts), self.search(decoding), keys_of(excerpts))
