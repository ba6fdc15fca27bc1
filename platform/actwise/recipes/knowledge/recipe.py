"""KnowledGPT (Zhao et al. 2020): a selector learns, without labels, what the generator reads."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.hashing import uniform
from actwise.batches.layouts import Example, Piece, Views
from actwise.batches.packing import SLOT, Pack, Segment, TokenSequence, as_causal, length
from actwise.corpus.text.overlap import unigram_f1
from actwise.generation.settings import CONVERSATION, Decoding
from actwise.model.spec import ModelSpec
from actwise.recipes.base import Counts, Recipe, States, joined, random_keys, ratio, split_replies
from actwise.recipes.knowledge.pointer import STOP, Choose, Pointer, likeliest, sampled
from actwise.recipes.knowledge.settings import SENTENCE_TOKENS, KnowledgeSettings
from actwise.recipes.step import Method, Step, Targets
from actwise.shards.turn import Ints, Turn

_OWN, _PARTNER, _KNOWLEDGE = range(3)
"""The parts, as roles. Each has a marker at the vocabulary's end."""
_CANDIDATE_TOKENS, _HISTORY_TURNS = 44, 2
_REWARDED = Decoding(min_tokens=15, max_tokens=30)
"""The selector's reward is the F1 of a reply that is decoded in this way."""
_ENCODED_AT_ONCE = 256


class Choice(NamedTuple):
    given: list[int]
    """The candidates that the generator reads."""
    taught: list[int] | None = None
    """Those whose probability the selector's loss raises, by `gain`."""
    gain: float = 1.0


class SelectorInputs(NamedTuple):
    choice: Choice | None
    candidates: list[TokenSequence]
    """Empty where the selector is not taught."""


@dataclass
class SelectorTargets:
    candidates: Pack[Tensor]
    counts: list[int]
    picks: Tensor
    gains: Tensor


@dataclass
class KnowledgeTargets(Targets):
    selector: SelectorTargets | None


def pseudo_ground_truth(candidates: Sequence[str], reply: str, most: int) -> list[int]:
    """The run of the candidates most like the reply that is most like it. Ties go by text."""
    order = sorted(
        range(len(candidates)), key=lambda at: (-unigram_f1(candidates[at], reply), candidates[at])
    )
    runs = [order[:size] for size in range(1, min(most, len(order)) + 1)]
    return max(
        runs, key=lambda run: unigram_f1(" ".join(candidates[at] for at in run), reply), default=[]
    )


class Knowledge(Recipe[KnowledgeTargets]):
    Settings = KnowledgeSettings
    settings: KnowledgeSettings
    decoding = CONVERSATION.changed(min_tokens=15)
    grounding = ("knowledge",)

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.first_marker, self.most = (
            spec.config.vocab_size - self.settings.markers,
            self.settings.picks,
        )
        self.explores = self.settings.select
        if self.explores:
            self.encoder, self.pointer = self.new_backbone(), Pointer(spec.config.hidden_size)

    def added(self, pack: Pack[Tensor]) -> Tensor:
        vectors: Tensor = self.stack.tokens(self.first_marker + pack.roles)
        return vectors

    def pieces_of(self, examples: Sequence[Example], views: Views) -> list[Piece]:
        """Outside training, the generator reads the selector's likeliest choice."""
        single = split_replies(examples)
        if self.explores and any(example.found is None for example in single):
            chosen = self.select(single, [likeliest])[0]
            single = [e._replace(found=Choice(picks)) for e, picks in zip(single, chosen)]
        return [self._piece(example) for example in single]

    def _piece(self, example: Example) -> Piece:
        turn, marker = _reply(example), self.first_marker
        choice = example.found if isinstance(example.found, Choice) else None
        sentences = [turn.knowledge[at] for at in choice.given] if choice else turn.knowledge
        known = joined([joined([[marker + _KNOWLEDGE], s[:SENTENCE_TOKENS]]) for s in sentences])[
            1:
        ]
        parts = [Segment(known[: self.most * (SENTENCE_TOKENS + 1) - 1], _KNOWLEDGE)]
        budget = self.spec.limits.context
        for earlier in reversed(_history(example)):
            role = _OWN if earlier.speaker == turn.speaker else _PARTNER
            if (most := min(self.spec.limits.utterance, budget - 1)) > 0:
                parts.insert(1, Segment(joined([[marker + role], earlier.tokens[-most:]]), role))
                budget -= len(parts[1].tokens)
        reply = Segment(joined([[marker + _OWN], self.layout.opened(turn.tokens)[1:]]), _OWN)
        *context, last = as_causal([*parts, reply])
        candidates = self._candidates(example) if choice and choice.taught else []
        sequence = [*context, last._replace(output="reply")]
        extra = SelectorInputs(choice, candidates)
        return Piece([sequence], [turn], 0, extra, sum(map(length, candidates)))

    def _candidates(self, example: Example) -> list[TokenSequence]:
        """Each is read with the history, in both directions by BERT. A last slot sums it up."""
        history, sequences = joined([turn.tokens for turn in _history(example)]), []
        for sentence in _reply(example).knowledge:
            sentence = sentence[:_CANDIDATE_TOKENS]
            parts = (history[len(sentence) + 3 - SENTENCE_TOKENS :], sentence)
            text = as_causal(
                [Segment(joined([p, [self.spec.eos]]), role) for role, p in enumerate(parts)]
            )
            rows = length(text)
            if self.stack.config.is_encoder:
                text = [segment._replace(prefix_length=rows + 1, causal=False) for segment in text]
            sequences.append([*text, Segment(np.array([SLOT]), prefix_length=rows, output="act")])
        return sequences

    @torch.no_grad()
    def select(self, examples: Sequence[Example], ways: Sequence[Choose]) -> list[list[list[int]]]:
        """Each example's picks, in each way. `ways` count only the examples with knowledge."""
        grounded = [example for example in examples if _reply(example).knowledge]
        if not grounded:
            return [[[] for _ in examples] for _ in ways]
        sequences = [sequence for example in grounded for sequence in self._candidates(example)]
        starts = range(0, len(sequences), _ENCODED_AT_ONCE)
        packs = (self.packed(sequences[at : at + _ENCODED_AT_ONCE]) for at in starts)
        encodings = torch.cat([self.encoder(packed)["act"] for packed in packs])
        counts, found = [len(_reply(example).knowledge) for example in grounded], []
        for choose in ways:
            rows = iter(self.pointer(encodings, counts, self.most, choose)[0].tolist())
            picks: list[list[int]] = [next(rows) if _reply(e).knowledge else [] for e in examples]
            found.append([[at for at in some if at != STOP] for some in picks])
        return found

    @torch.no_grad()
    def explore(
        self, examples: list[Example], step: Step
    ) -> tuple[list[Example], dict[str, float]]:
        single, warmup = split_replies(examples), self.settings.warmup_share
        ideal = [
            pseudo_ground_truth(
                list(map(self.text, turn.knowledge)), self.text(turn.tokens), self.most
            )
            for turn in map(_reply, single)
        ]
        if step.progress <= warmup:
            return [e._replace(found=Choice(best, best)) for e, best in zip(single, ideal)], {}

        keys = random_keys([example for example in single if _reply(example).knowledge])
        draws = np.stack([1 - uniform(keys, step.seed, at) for at in range(self.most)])
        ways = [sampled(torch.from_numpy(draws).float().to(self.device)), likeliest]
        tried, own = self.select(single, ways)
        rewards = self.rewards([e._replace(found=Choice(p)) for e, p in zip(single, tried)])
        counted = [reward for reward, picks in zip(rewards, tried) if picks]
        baseline = statistics.fmean([r for part in step.gather(counted) for r in part] or [0])
        # The curriculum: from the ideal knowledge to what the generator will get in use.
        probability = self.settings.last_chance ** ((step.progress - warmup) / (1 - warmup))
        helped = uniform(random_keys(single), step.seed, self.most) < probability
        choices = map(
            Choice,
            (a if h else b for h, a, b in zip(helped, ideal, own)),
            tried,
            np.subtract(rewards, baseline),
        )
        found = [example._replace(found=choice) for example, choice in zip(single, choices)]
        return found, {"reward": baseline, "ideal_knowledge": probability}

    def rewards(self, examples: Sequence[Example]) -> list[float]:
        written = self.respond(examples, _REWARDED)
        return [
            unigram_f1(self.text(w), self.text(_reply(e).tokens)) for w, e in zip(written, examples)
        ]

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[KnowledgeTargets, Counts]:
        labels, selector = torch.from_numpy(self.labels(pieces)), None
        extras = [piece.extra_as(SelectorInputs) for piece in pieces]
        taught = [(choice, some) for choice, some in extras if choice and some]
        if self.explores:  # Every micro-batch runs the selector, if need be for no gain.
            run = taught or [(Choice([], [0], 0.0), [[Segment(np.array([SLOT]), output="act")]])]
            ended = [[*(choice.taught or ()), *[STOP] * self.most] for choice, _ in run]
            selector = SelectorTargets(
                self.packed([sequence for _, some in run for sequence in some]),
                [len(some) for _, some in run],
                torch.tensor([picks[: self.most] for picks in ended]),
                torch.tensor([float(choice.gain) for choice, _ in run]),
            )
        hits = [
            _is_chosen(piece.replies[0], choice.given)
            for piece, (choice, _) in zip(pieces, extras)
            if choice and piece.replies[0].chosen
        ]
        counts = {"generation": len(labels), "pick": len(taught)}
        return KnowledgeTargets(labels, selector), counts | {"judged": len(hits), "hits": sum(hits)}

    def sums(self, states: States, targets: KnowledgeTargets) -> dict[str, Tensor]:
        sums, selector = super().sums(states, targets), targets.selector
        if selector is None:
            return sums | {"pick": sums["generation"] * 0}
        encodings = self.encoder(selector.candidates, self.dropout_rate)["act"]
        _, log_probs = self.pointer(
            encodings, selector.counts, self.most, lambda at, _: selector.picks[:, at]
        )
        return sums | {"pick": -(selector.gains * log_probs).sum()}

    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        return super().scores(sums, counts) | {
            "knowledge_accuracy": ratio(counts["hits"], counts["judged"])
        }


def _reply(example: Example) -> Turn:
    return example.turns[example.replies[-1]]


def _history(example: Example) -> Sequence[Turn]:
    return example.turns[: example.replies[-1]][-_HISTORY_TURNS:]


def _is_chosen(turn: Turn, picks: list[int]) -> bool:
    chosen: Ints = turn.chosen[0]
    return bool(picks) and np.array_equal(turn.knowledge[picks[0]], chosen)
