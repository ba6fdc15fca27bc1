"""Fine-tuning that infers the states and acts of unlabelled dialogs, and trains on them.

A turn's latent is what stands before its reply: the state, the look-up and the acts.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from actwise.batches.layouts import Example, Piece, Views
from actwise.batches.packing import TokenSequence, length
from actwise.generation.settings import Decoding
from actwise.model.backbone import Backbone
from actwise.model.spec import ModelSpec
from actwise.recipes.base import REPLIES, Counts, States, joined, random_keys, with_reply
from actwise.recipes.step import Method, Step
from actwise.recipes.task.settings import LatentSettings, PseudoLabelSettings
from actwise.recipes.task.supervised import InferenceTargets, Supervised, TaskTargets
from actwise.shards.turn import ASSISTANT, Ints, Turn
from actwise.tasks.spans import Tokens


class Latent(Supervised):
    """Proposes with the generative model, and keeps every proposal."""

    Settings: ClassVar[type[LatentSettings]] = LatentSettings
    settings: LatentSettings
    explores = True

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.latents: dict[int, Tokens] = {}
        """By dialog and turn. Every rank holds them all, so they follow a dialog to any rank."""

    @torch.no_grad()
    def explore(
        self, examples: list[Example], step: Step
    ) -> tuple[list[Example], dict[str, float]]:
        """Advance each unlabelled turn's chain by one step, the dialogs' turns in order."""
        working = [self._as_cached(example) for example in examples]
        unlabeled = [e for e in working if not e.turns[e.replies[0]].acts]
        updates: dict[int, Tokens] = {}
        tallies: Counter[str] = Counter()
        for ats in itertools.zip_longest(*(example.replies for example in unlabeled)):
            turns = [e._replace(replies=[at]) for e, at in zip(unlabeled, ats) if at is not None]
            temperature = float(self.settings.proposals == "sampled")
            proposed = self.propose(turns, Decoding(temperature=temperature, seed=step.seed))
            winners = self.choose(turns, proposed, step, tallies)
            for example, key, latent in zip(turns, random_keys(turns), winners):
                updates[key] = latent
                assert isinstance(example.turns, list)
                example.turns[example.replies[0]] = self.explained(example, latent).turns[-1]
        totals: Counter[str] = Counter()
        for theirs, their_tallies in step.gather((updates, tallies)):
            self.latents |= theirs
            totals.update(their_tallies)
        trials = totals.pop("trials", 0)
        return working, {name: count / trials for name, count in totals.items() if trials}

    def proposal_prompts(self, examples: Sequence[Example]) -> list[TokenSequence]:
        return [self.proposal(example, []).sequences[0] for example in examples]

    def proposal(self, example: Example, latent: Tokens) -> Piece:
        """What the proposing model reads, and then the latent."""
        target = Turn(np.array(latent, np.int64), ASSISTANT, True)
        return self.after(self.evidence(example), target, REPLIES)

    def evidence(self, example: Example) -> list[Turn]:
        return self.recent(example.turns, example.replies[-1])

    def choose(
        self, examples: Sequence[Example], proposed: list[Tokens], step: Step, tallies: Counter[str]
    ) -> list[Tokens]:
        return proposed

    def explained(self, example: Example, latent: Tokens) -> Example:
        """The example up to its reply, which gets this latent."""
        reply = self.parts(example.turns[example.replies[-1]])[1]
        return with_reply(example, [*latent, self.codec.end_acts, *reply])

    def parts(self, turn: Turn) -> tuple[Tokens, Tokens]:
        """A turn's latent, and its reply."""
        tokens: Tokens = turn.tokens.tolist()
        end = tokens.index(self.codec.end_acts) if self.codec.end_acts in tokens else len(tokens)
        return tokens[:end], tokens[end + 1 :]

    def _as_cached(self, example: Example) -> Example:
        """Unlabelled turns get their cached latents, so that no hidden label is trained on."""
        turns = list(example.turns)
        for at, turn in enumerate(turns):
            if turn.is_reply and not turn.acts:
                one = example._replace(replies=[at])
                latent = self.latents.get(random_keys([one])[0], [self.codec.end_state])
                turns[at] = self.explained(one, latent).turns[-1]
        return example._replace(turns=turns)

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


class PseudoLabel(Latent):
    """An inference model, which also reads the reply, proposes. Both learn from its proposals."""

    Settings: ClassVar[type[LatentSettings]] = PseudoLabelSettings

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.inference = self.new_backbone()

    def evidence(self, example: Example) -> list[Turn]:
        reply = self.parts(example.turns[example.replies[-1]])[1]
        return [*super().evidence(example), Turn(np.array(reply, np.int64), ASSISTANT)]

    def proposing(self) -> Backbone:
        return self.inference

    def watched(self) -> dict[str, nn.Module]:
        return {"inference": self.inference}

    def pieces(self, example: Example, views: Views) -> Iterator[Piece]:
        for at, piece in zip(example.replies, super().pieces(example, views)):
            inferred = self.proposal(
                example._replace(replies=[at]), self.parts(example.turns[at])[0]
            )
            yield piece._replace(extra=inferred, other_tokens=length(inferred.sequences[0]))

    def latent_labels(self, piece: Piece) -> Ints:
        return np.append(self.layout.labels(piece.replies[0].tokens)[:-1], self.codec.end_acts)

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[TaskTargets, Counts]:
        targets, counts = super().targets(pieces, views, progress)
        proposals = [piece.extra_as(Piece) for piece in pieces]
        labels = torch.from_numpy(joined(list(map(self.latent_labels, proposals))))
        targets.inference = InferenceTargets(
            self.packed([p.sequences[0] for p in proposals]), labels
        )
        return targets, counts | {"inference": len(labels)}

    def sums(self, states: States, targets: TaskTargets) -> dict[str, Tensor]:
        assert targets.inference
        inferred = self.inference(targets.inference.pack, self.dropout_rate)["reply"]
        nll = self.inference.summed_nll(inferred, targets.inference.labels)
        return super().sums(states, targets) | {"inference": nll}
