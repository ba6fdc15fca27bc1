"""Fine-tuning that infers the states and acts of unlabelled dialogs, and trains on them.

A turn's latent is what stands before its reply: the state, the look-up and the acts.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from actwise.batches.layouts import Excerpt, Piece, Views
from actwise.batches.packing import Passage, length
from actwise.model.decoding import Decoding
from actwise.model.spec import ModelSpec
from actwise.model.stack import Stack
from actwise.recipes.base import REPLIES, Counts, States, joined, keys_of, with_reply
from actwise.recipes.step import Method, Step
from actwise.recipes.supervised import Supervised
from actwise.shards.turn import ASSISTANT, Turn
from actwise.tasks.spans import Tokens


class Latent(Supervised):
    """Proposes with the generative model, and keeps every proposal."""

    explores = True

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.latents: dict[int, Tokens] = {}
        """By dialog and turn. Every rank holds them all, so they follow a dialog to any rank."""

    @torch.no_grad()
    def explore(
        self, excerpts: list[Excerpt], step: Step
    ) -> tuple[list[Excerpt], dict[str, float]]:
        """Advance each unlabelled turn's chain by one step, the dialogs' turns in order."""
        working = [self._as_cached(excerpt) for excerpt in excerpts]
        unlabeled = [e for e in working if not e.turns[e.replies[0]].acts]
        updates: dict[int, Tokens] = {}
        tallies: Counter[str] = Counter()
        for ats in itertools.zip_longest(*(excerpt.replies for excerpt in unlabeled)):
            turns = [e._replace(replies=[at]) for e, at in zip(unlabeled, ats) if at is not None]
            temperature = float(self.options["proposals"] == "sampled")
            proposed = self.propose(turns, Decoding(temperature=temperature, seed=step.seed))
            winners = self.choose(turns, proposed, step, tallies)
            for excerpt, key, latent in zip(turns, keys_of(turns), winners):
                updates[key] = latent
                assert isinstance(excerpt.turns, list)
                excerpt.turns[excerpt.replies[0]] = self.explained(excerpt, latent).turns[-1]
        totals: Counter[str] = Counter()
        for theirs, their_tallies in step.gather((updates, tallies)):
            self.latents |= theirs
            totals.update(their_tallies)
        trials = totals.pop("trials", 0)
        return working, {name: count / trials for name, count in totals.items() if trials}

    def proposal_prompts(self, excerpts: Sequence[Excerpt]) -> list[Passage]:
        return [self.proposal(excerpt, []).passages[0] for excerpt in excerpts]

    def proposal(self, excerpt: Excerpt, latent: Tokens) -> Piece:
        """What the proposing model reads, and then the latent."""
        target = Turn(np.array(latent, np.int64), ASSISTANT, True)
        return self.after(self.evidence(excerpt), target, REPLIES)

    def evidence(self, excerpt: Excerpt) -> list[Turn]:
        return self.recent(excerpt.turns, excerpt.replies[-1])

    def choose(
        self, excerpts: Sequence[Excerpt], proposed: list[Tokens], step: Step, tallies: Counter[str]
    ) -> list[Tokens]:
        return proposed

    def explained(self, excerpt: Excerpt, latent: Tokens) -> Excerpt:
        """The excerpt up to its reply, which gets this latent."""
        reply = self.parts(excerpt.turns[excerpt.replies[-1]])[1]
        return with_reply(excerpt, [*latent, self.codec.end_acts, *reply])

    def parts(self, turn: Turn) -> tuple[Tokens, Tokens]:
        """A turn's latent, and its reply."""
        tokens: Tokens = turn.tokens.tolist()
        end = tokens.index(self.codec.end_acts) if self.codec.end_acts in tokens else len(tokens)
        return tokens[:end], tokens[end + 1 :]

    def _as_cached(self, excerpt: Excerpt) -> Excerpt:
        """Hidden labels go no further than this."""
        turns = list(excerpt.turns)
        for at, turn in enumerate(turns):
            if turn.is_reply and not turn.acts:
                one = excerpt._replace(replies=[at])
                latent = self.latents.get(keys_of([one])[0], [self.codec.end_state])
                turns[at] = self.explained(one, latent).turns[-1]
        return excerpt._replace(turns=turns)

    def memory(self) -> dict[str, Tensor]:
        return {
            "keys": torch.tensor(list(self.latents), dtype=torch.int64),
            "sizes": torch.tensor(list(map(len, self.latents.values())), dtype=torch.int64),
            "tokens": torch.tensor([*itertools.chain(*self.latents.values())], dtype=torch.int32),
        }

    def remember(self, memory: Mapping[str, Tensor]) -> None:
        tokens = iter(memory["tokens"].tolist())
        entries = zip(memory["keys"].tolist(), memory["sizes"].tolist())
        self.latents = {key: list(itertools.islice(tokens, size)) for key, size in entries}


@dataclass
class BothTargets:
    generative: Any
    pack: Any
    labels: Any


class PseudoLabel(Latent):
    """An inference model, which also reads the reply, proposes. Both learn from its proposals."""

    losses: ClassVar[tuple[str, ...]] = ("generation", "act", "inference")

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.inference = Stack(spec)

    def evidence(self, excerpt: Excerpt) -> list[Turn]:
        reply = self.parts(excerpt.turns[excerpt.replies[-1]])[1]
        return [*super().evidence(excerpt), Turn(np.array(reply, np.int64), ASSISTANT)]

    def proposing(self) -> Stack:
        return self.inference

    def watched(self) -> dict[str, nn.Module]:
        return {"inference": self.inference}

    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]:
        for at, piece in zip(excerpt.replies, super().pieces(excerpt, views)):
            inferred = self.proposal(
                excerpt._replace(replies=[at]), self.parts(excerpt.turns[at])[0]
            )
            yield piece._replace(extra=inferred, other_rows=length(inferred.passages[0]))

    def latent_labels(self, piece: Piece) -> Any:
        return np.append(self.layout.labels(piece.replies[0].tokens)[:-1], self.codec.end_acts)

    def targets(self, pieces: Sequence[Piece], views: Views, progress: float) -> tuple[Any, Counts]:
        generative, counts = super().targets(pieces, views, progress)
        labels = joined([self.latent_labels(piece.extra) for piece in pieces])
        packed = self.packed([piece.extra.passages[0] for piece in pieces])
        return BothTargets(generative, packed, labels), counts | {"inference": len(labels)}

    def sums(self, states: States, targets: Any) -> dict[str, Tensor]:
        inferred = self.inference(targets.pack, self.rate)["reply"]
        nll = self.inference.summed_nll(inferred, targets.labels)
        return super().sums(states, targets.generative) | {"inference": nll}
