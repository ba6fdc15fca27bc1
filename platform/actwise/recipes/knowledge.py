"""KnowledGPT (Zhao et al. 2020): a selector learns, without labels, what the generator reads."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.hashing import uniform
from actwise.batches.layouts import Excerpt, Piece, Views
from actwise.batches.packing import SLOT, Pack, Passage, Segment, in_a_row, length
from actwise.model.decoding import Decoding
from actwise.model.spec import ModelSpec
from actwise.model.stack import Stack
from actwise.recipes.base import Counts, Recipe, States, joined, keys_of, one_by_one, ratio
from actwise.recipes.pointer import STOP, Choose, Pointer, likeliest, sampled
from actwise.recipes.step import Method, Step
from actwise.shards.turn import Ints, Turn
from actwise.tasks.overlap import unigram_f1

_OWN, _PARTNER, _KNOWLEDGE = range(3)
"""The parts, as roles. Each has a marker at the vocabulary's end."""
_PART_TOKENS, _CANDIDATE_TOKENS, _HISTORY_TURNS = 64, 44, 2
_REWARD_TOKENS = 30
"""The selector's reward is the F1 of so many decoded tokens at most."""
_ENCODED_AT_ONCE = 256


class Choice(NamedTuple):
    given: list[int]
    """The candidates that the generator reads."""
    taught: list[int] | None = None
    """Those whose probability the selector's loss raises, by `gain`."""
    gain: float = 1.0


@dataclass
class Targets:
    labels: Any
    candidates: Any = None
    counts: Any = None
    picks: Any = None
    gains: Any = None


def pseudo_ground_truth(candidates: Sequence[str], reply: str, most: int) -> list[int]:
    """The run of the candidates most like the reply that is most like it. Ties go by text."""
    order = sorted(
        range(len(candidates)), key=lambda at: (-unigram_f1(candidates[at], reply), candidates[at])
    )
    runs = [order[:size] for size in range(1, min(most, len(order)) + 1)]
    return max(
        runs, key=lambda run: unigram_f1(" ".join(candidates[at] for at in run), reply), default=[]
    )


class Knowledge(Recipe):
    losses: ClassVar[tuple[str, ...]] = ("generation", "pick")
    decoding = Decoding(min_tokens=15)
    grounding = ("knowledge",)

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.first_marker, self.most = spec.shape.vocabulary - 3, self.options["picks"]
        self.explores = self.options["select"]
        if self.explores:
            self.encoder, self.pointer = Stack(spec), Pointer(spec.shape.width)

    def added(self, pack: Pack[Tensor]) -> Tensor:
        vectors: Tensor = self.stack.tokens(self.first_marker + pack.roles)
        return vectors

    def pieces_of(self, excerpts: Sequence[Excerpt], views: Views) -> list[Piece]:
        """Outside training, the generator reads the selector's likeliest choice."""
        single = one_by_one(excerpts)
        if self.explores and any(excerpt.found is None for excerpt in single):
            chosen = self.select(single, [likeliest])[0]
            single = [e._replace(found=Choice(picks)) for e, picks in zip(single, chosen)]
        return [self._piece(excerpt) for excerpt in single]

    def _piece(self, excerpt: Excerpt) -> Piece:
        turn, choice, marker = _reply(excerpt), excerpt.found, self.first_marker
        sentences = [turn.knowledge[at] for at in choice.given] if choice else turn.knowledge
        known = joined([joined([[marker + _KNOWLEDGE], s[:_PART_TOKENS]]) for s in sentences])[1:]
        parts = [Segment(known[: self.most * (_PART_TOKENS + 1) - 1], _KNOWLEDGE)]
        room = self.spec.limits.context
        for earlier in reversed(_history(excerpt)):
            role = _OWN if earlier.speaker == turn.speaker else _PARTNER
            if (most := min(self.spec.limits.utterance, room - 1)) > 0:
                parts.insert(1, Segment(joined([[marker + role], earlier.tokens[-most:]]), role))
                room -= len(parts[1].tokens)
        reply = Segment(joined([[marker + _OWN], self.layout.opened(turn.tokens)[1:]]), _OWN)
        *context, last = in_a_row([*parts, reply])
        candidates = self._candidates(excerpt) if choice and choice.taught else []
        passage = [*context, last._replace(read="reply")]
        return Piece([passage], [turn], 0, (choice, candidates), sum(map(length, candidates)))

    def _candidates(self, excerpt: Excerpt) -> list[Passage]:
        """Each is read with the history, in both directions by BERT. A last slot sums it up."""
        history, passages = joined([turn.tokens for turn in _history(excerpt)]), []
        for sentence in _reply(excerpt).knowledge:
            sentence = sentence[:_CANDIDATE_TOKENS]
            parts = (history[len(sentence) + 3 - _PART_TOKENS :], sentence)
            text = in_a_row(
                [Segment(joined([p, [self.spec.eos]]), role) for role, p in enumerate(parts)]
            )
            rows = length(text)
            if self.stack.is_bert:
                text = [segment._replace(sees=rows + 1, causal=False) for segment in text]
            passages.append([*text, Segment(np.array([SLOT]), sees=rows, read="act")])
        return passages

    @torch.no_grad()
    def select(self, excerpts: Sequence[Excerpt], ways: Sequence[Choose]) -> list[list[list[int]]]:
        """Each excerpt's picks, in each way. `ways` count only the excerpts with knowledge."""
        grounded = [excerpt for excerpt in excerpts if _reply(excerpt).knowledge]
        if not grounded:
            return [[[] for _ in excerpts] for _ in ways]
        passages = [passage for excerpt in grounded for passage in self._candidates(excerpt)]
        starts = range(0, len(passages), _ENCODED_AT_ONCE)
        packs = (self.packed(passages[at : at + _ENCODED_AT_ONCE]) for at in starts)
        encodings = torch.cat([self.encoder(packed)["act"] for packed in packs])
        counts, found = [len(_reply(excerpt).knowledge) for excerpt in grounded], []
        for choose in ways:
            rows = iter(self.pointer(encodings, counts, self.most, choose)[0].tolist())
            picks: list[list[int]] = [next(rows) if _reply(e).knowledge else [] for e in excerpts]
            found.append([[at for at in some if at != STOP] for some in picks])
        return found

    @torch.no_grad()
    def explore(
        self, excerpts: list[Excerpt], step: Step
    ) -> tuple[list[Excerpt], dict[str, float]]:
        single, warmup = one_by_one(excerpts), self.options["warmup_share"]
        ideal = [
            pseudo_ground_truth(
                list(map(self.text, turn.knowledge)), self.text(turn.tokens), self.most
            )
            for turn in map(_reply, single)
        ]
        if step.progress <= warmup:
            return [e._replace(found=Choice(best, best)) for e, best in zip(single, ideal)], {}

        keys = keys_of([excerpt for excerpt in single if _reply(excerpt).knowledge])
        draws = np.stack([1 - uniform(keys, step.seed, at) for at in range(self.most)])
        ways = [sampled(torch.from_numpy(draws).float().to(self.device)), likeliest]
        tried, own = self.select(single, ways)
        rewards = self.rewards([e._replace(found=Choice(p)) for e, p in zip(single, tried)])
        counted = [reward for reward, picks in zip(rewards, tried) if picks]
        baseline = statistics.fmean([r for part in step.gather(counted) for r in part] or [0])
        # The curriculum: from the ideal knowledge to what the generator will get in use.
        chance = self.options["last_chance"] ** ((step.progress - warmup) / (1 - warmup))
        helped = uniform(keys_of(single), step.seed, self.most) < chance
        choices = map(
            Choice,
            (a if h else b for h, a, b in zip(helped, ideal, own)),
            tried,
            np.subtract(rewards, baseline),
        )
        found = [excerpt._replace(found=choice) for excerpt, choice in zip(single, choices)]
        return found, {"reward": baseline, "ideal_knowledge": chance}

    def rewards(self, excerpts: Sequence[Excerpt]) -> list[float]:
        written = self.respond(excerpts, self.decoding.changed(max_tokens=_REWARD_TOKENS))
        return [
            unigram_f1(self.text(w), self.text(_reply(e).tokens)) for w, e in zip(written, excerpts)
        ]

    def targets(self, pieces: Sequence[Piece], views: Views, progress: float) -> tuple[Any, Counts]:
        targets, taught = Targets(self.labels(pieces)), [p.extra for p in pieces if p.extra[1]]
        if taught:
            targets.candidates = self.packed([passage for _, some in taught for passage in some])
            targets.counts = [len(some) for _, some in taught]
            ended = [[*choice.taught, *[STOP] * self.most][: self.most] for choice, _ in taught]
            targets.picks = np.array(ended)
            targets.gains = np.array([choice.gain for choice, _ in taught], np.float32)
        judged = [(p.replies[0], p.extra[0]) for p in pieces if p.extra[0] and p.replies[0].chosen]
        hits = sum(_is_chosen(turn, choice.given) for turn, choice in judged)
        counts = {"generation": len(targets.labels), "pick": len(taught)}
        return targets, counts | {"judged": len(judged), "hits": hits}

    def sums(self, states: States, targets: Targets) -> dict[str, Tensor]:
        sums = super().sums(states, targets)
        if targets.candidates is None:
            return sums | {"pick": sums["generation"] * 0}
        encodings = self.encoder(targets.candidates, self.rate)["act"]
        _, total = self.pointer(
            encodings, targets.counts, self.most, lambda at, _: targets.picks[:, at]
        )
        return sums | {"pick": -(targets.gains * total).sum()}

    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        return super().scores(sums, counts) | {
            "knowledge_accuracy": ratio(counts["hits"], counts["judged"])
        }


def _reply(excerpt: Excerpt) -> Turn:
    return excerpt.turns[excerpt.replies[-1]]


def _history(excerpt: Excerpt) -> Sequence[Turn]:
    return excerpt.turns[: excerpt.replies[-1]][-_HISTORY_TURNS:]


def _is_chosen(turn: Turn, picks: list[int]) -> bool:
    chosen: Ints = turn.chosen[0]
    return bool(picks) and np.array_equal(turn.knowledge[picks[0]], chosen)
