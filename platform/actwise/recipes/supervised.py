"""End-to-end fine-tuning: from the user's words to a state, a look-up, acts and a reply.

From BERT's family this is GALAXY's fine-tuning, and from GPT-2 it is UBAR.
"""

from __future__ import annotations

import dataclasses
import functools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import Excerpt, Piece, Views
from actwise.batches.packing import Passage
from actwise.corpus.text.spelling import State
from actwise.errors import UserError
from actwise.model.decoding import Decoding, Grammar, Search
from actwise.model.spec import ModelSpec
from actwise.model.stack import Stack
from actwise.recipes.acts import act_head, act_scores, act_tallies, multi_hot
from actwise.recipes.base import Counts, Recipe, States, keys_of, one_by_one
from actwise.recipes.markers import initialise_markers
from actwise.recipes.state_tracking import markov_context
from actwise.recipes.step import Compute, Method, MicroBatch
from actwise.recipes.swapping import swapped
from actwise.shards.turn import Ints, Turn
from actwise.tasks.dialogs import active_domains
from actwise.tasks.domain import Domain, Entity
from actwise.tasks.spans import Codec, Spans, Tokens

_STATE_TOKENS, _ACT_TOKENS = 96, 32
"""Decoding ends a span here, unless the training dialogs had a longer one."""


class Given(NamedTuple):
    """What a turn is told instead of working it out."""

    state: Tokens | None = None
    domain: str | None = None
    booking: str = "nores"


@dataclass
class Targets:
    labels: Any
    acts: Any


class Supervised(Recipe):
    losses: ClassVar[tuple[str, ...]] = ("generation", "act")

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.act_head = act_head(spec)
        assert tokenizer
        self.codec = Codec(Domain(**self.options["domain"]), tokenizer)
        self.is_markov = self.options["context"] == "markov"
        self.most_state_tokens = max(_STATE_TOKENS, self.options.get("longest_state", 0))
        self.most_act_tokens = max(_ACT_TOKENS, self.options.get("longest_acts", 0))

    def use_entities(self, entities: dict[str, list[Entity]]) -> None:
        """Look up in other entities than those that it was trained with."""
        if unknown := entities.keys() - self.codec.domain.slots.keys():
            known = ", ".join(self.codec.domain.slots)
            raise UserError(f"The model has no domain {min(unknown)!r}. Its domains are: {known}.")
        self.codec = Codec(
            dataclasses.replace(self.codec.domain, entities=entities), self.codec.tokenizer
        )

    def views(self, training: bool) -> Views:
        acts = self.options["has_acts"] and (self.weights["act"] > 0 or not training)
        return Views(act=acts, context=training and self.spec.layout == "flat")

    def micro_batches(
        self,
        excerpts: Sequence[Excerpt],
        compute: Compute,
        training: bool = True,
        progress: float = 0.0,
    ) -> list[MicroBatch]:
        if training and self.options["swap_values"]:
            examples = one_by_one(excerpts) if self.is_markov else excerpts
            excerpts = [self._with_other_values(excerpt, progress) for excerpt in examples]
        return super().micro_batches(excerpts, compute, training, progress)

    def _with_other_values(self, excerpt: Excerpt, progress: float) -> Excerpt:
        rng = random.Random(f"{keys_of([excerpt])} {progress}")
        if self.is_markov:
            turns = excerpt.turns[: excerpt.replies[0] + 1][-3:]
            excerpt = excerpt._replace(turns=turns, replies=[len(turns) - 1])
        return swapped(excerpt, self.codec, self.options["pools"], self.options["swap_values"], rng)

    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]:
        if self.is_markov:
            for at in excerpt.replies:
                yield self.after(self.recent(excerpt.turns, at), excerpt.turns[at], views)
            return
        users = [at - 1 for at in excerpt.replies if views.context and at > 1]
        yield from self.layout.pieces(
            excerpt._replace(replies=sorted([*users, *excerpt.replies])), views
        )

    def recent(self, turns: Sequence[Turn], at: int) -> list[Turn]:
        return markov_context(self.codec, turns, at)

    def after(self, context: Sequence[Turn], target: Turn, views: Views) -> Piece:
        (piece,) = self.layout.pieces(Excerpt([*context, target], [len(context)], {}), views)
        return piece

    def spans(self, turn: Turn) -> Spans:
        return self.codec.split(turn.tokens.tolist())

    def targets(self, pieces: Sequence[Piece], views: Views, progress: float) -> tuple[Any, Counts]:
        replies = [turn for piece in pieces for turn in piece.replies if views.act]
        targets = Targets(self.labels(pieces), multi_hot(replies, len(self.spec.acts)))
        return targets, {"generation": len(targets.labels), "act": int(targets.acts.any(1).sum())}

    def sums(self, states: States, targets: Any) -> dict[str, Tensor]:
        return super().sums(states, targets) | self.act_sums(states, targets.acts)

    def act_sums(self, states: States, acts: Tensor) -> dict[str, Tensor]:
        logits = self.act_head(states["act"]).float()
        losses = F.binary_cross_entropy_with_logits(logits, acts, reduction="none").mean(1)
        return {"act": (losses * acts.amax(1)).sum()} | (
            {} if self.training else act_tallies(logits, acts)
        )

    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        return super().scores(sums, counts) | act_scores(sums, self.spec.acts)

    def start_from(self, stored: Mapping[str, Tensor]) -> None:
        # Without the state loss, the learnt bias can blind every head to the previous state.
        if self.options.get("resets_turn_bias"):
            stored = {name: t for name, t in stored.items() if name != "stack.turn_bias"}
        super().start_from(stored)

    def fill_new_tokens(self, table: Tensor, known: int) -> None:
        initialise_markers(table, known, self.codec.tokenizer)

    @torch.no_grad()
    def respond(
        self, excerpts: Sequence[Excerpt], decoding: Decoding, given: Sequence[Given] = ()
    ) -> list[Tokens]:
        search = self.search(decoding, grammar=self.grammar(excerpts, given))
        found = self.continued(self.prompts(excerpts), search, keys_of(excerpts))
        return [best for best, *_ in found]

    def propose(
        self, excerpts: Sequence[Excerpt], decoding: Decoding, with_acts: bool = True
    ) -> list[Tokens]:
        """What stands before each excerpt's last reply: the state, the look-up and the acts."""
        search = self.proposer(excerpts, decoding, with_acts)
        found = self.continued(self.proposal_prompts(excerpts), search, keys_of(excerpts))
        return [best for best, *_ in found]

    def proposal_prompts(self, excerpts: Sequence[Excerpt]) -> list[Passage]:
        return self.prompts(excerpts)

    def proposing(self) -> Stack:
        return self.stack

    def proposer(
        self, excerpts: Sequence[Excerpt], decoding: Decoding, with_acts: bool = True
    ) -> Search:
        return self.search(
            dataclasses.replace(decoding, min_tokens=0, max_tokens=self.spec.limits.utterance),
            stack=self.proposing(),
            end=self.codec.end_acts if with_acts else self.codec.end_state,
            banned=[*self.banned, self.spec.eos],
            grammar=self.grammar(excerpts),
        )

    def grammar(self, excerpts: Sequence[Excerpt], given: Sequence[Given] = ()) -> Grammar:
        """Inserts the look-up after the state, and ends a span that reaches its limit."""
        codec, told = self.codec, given or [Given()] * len(excerpts)

        @functools.cache
        def looked_up(prompt: int, tokens: tuple[int, ...]) -> Tokens:
            state, excerpt = codec.read_state(tokens), excerpts[prompt]
            active = told[prompt].domain or self.active(excerpt.turns[: excerpt.replies[-1]], state)
            return codec.look_up(state, active, told[prompt].booking)

        def forced(prompt: int, tokens: Tokens) -> int | None:
            if codec.end_state not in tokens:
                if (state := told[prompt].state) is not None:
                    return state[len(tokens)] if len(tokens) < len(state) else codec.end_state
                return codec.end_state if len(tokens) >= self.most_state_tokens else None
            end = tokens.index(codec.end_state)
            since = len(tokens) - end - 1
            if since < codec.looked_up_tokens:
                return looked_up(prompt, tuple(tokens[:end]))[since]
            overdue = since == codec.looked_up_tokens + self.most_act_tokens
            return codec.end_acts if overdue and codec.end_acts not in tokens else None

        return forced

    def active(self, history: Sequence[Turn], state: State) -> str:
        states = [self.codec.read_state(tuple(self.spans(t).state)) for t in history if t.is_reply]
        return active_domains([*states, state])[-1]

    @functools.cached_property
    def banned(self) -> list[int]:
        markers = set(self.codec.ids.values())
        return [token for token in Recipe.banned.func(self) if token not in markers]  # type: ignore[attr-defined]

    def text(self, tokens: Sequence[int] | Ints) -> str:
        tokens = list(map(int, tokens))
        is_system = self.codec.end_state in tokens
        return self.codec.read_reply(self.codec.split(tokens).reply if is_system else tokens)
