"""End-to-end fine-tuning: from the user's words to a state, a look-up, acts and a reply.

From BERT's family this is GALAXY's fine-tuning, and from GPT-2 it is UBAR.
"""

import dataclasses
import functools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import Example, Piece, Views
from actwise.batches.packing import Pack, TokenSequence
from actwise.corpus.text.spelling import State
from actwise.errors import UserError
from actwise.generation.search import Grammar, Search
from actwise.generation.settings import Decoding
from actwise.model.backbone import Backbone
from actwise.model.spec import ModelSpec
from actwise.recipes.base import Counts, Recipe, States, random_keys, split_replies
from actwise.recipes.heads import act_head, act_losses, act_scores, act_tallies, multi_hot
from actwise.recipes.step import Method, Targets
from actwise.recipes.task.augmentation import swap_values
from actwise.recipes.task.context import markov_context
from actwise.recipes.task.markers import initialise_markers
from actwise.recipes.task.settings import SupervisedSettings
from actwise.shards.turn import Ints, Turn
from actwise.tasks.dialogs import active_domains
from actwise.tasks.domain import Domain, Entity
from actwise.tasks.grounding import Cues
from actwise.tasks.spans import Codec, Spans, Tokens

_STATE_TOKENS, _ACT_TOKENS = 96, 32
"""Decoding ends a span here, unless the training dialogs had a longer one."""


class GoldInputs(NamedTuple):
    """What a turn is told instead of working it out."""

    state: Tokens | None = None
    domain: str | None = None
    booking: str = "nores"


@dataclass
class InferenceTargets:
    pack: Pack[Tensor]
    labels: Tensor
    kinds: Tensor | None = None


@dataclass
class StraightThroughTargets:
    kinds: Tensor
    """Of each token that the generative model predicts."""
    unlabeled: Pack[Tensor]
    """The unlabelled turns alone."""


@dataclass
class TaskTargets(Targets):
    acts: Tensor
    inference: InferenceTargets | None = None
    straight_through: StraightThroughTargets | None = None


class Supervised(Recipe[TaskTargets]):
    Settings: ClassVar[type[SupervisedSettings]] = SupervisedSettings
    settings: SupervisedSettings

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.layout, self.act_head = self.layout.for_tasks(), act_head(spec)
        assert tokenizer
        self.codec = Codec(Domain(**self.settings.domain), tokenizer)
        self.cues = Cues(**self.settings.cues)
        self.is_markov = self.settings.context == "markov"
        self.most_state_tokens = max(_STATE_TOKENS, self.settings.longest_state)
        self.most_act_tokens = max(_ACT_TOKENS, self.settings.longest_acts)

    def use_entities(self, entities: dict[str, list[Entity]]) -> None:
        """Look up in other entities than those that it was trained with."""
        if unknown := entities.keys() - self.codec.domain.slots.keys():
            known = ", ".join(self.codec.domain.slots)
            raise UserError(f"The model has no domain {min(unknown)!r}. Its domains are: {known}.")
        self.codec = Codec(
            dataclasses.replace(self.codec.domain, entities=entities), self.codec.tokenizer
        )

    def views(self, training: bool) -> Views:
        acts = self.settings.has_acts and (self.weights["act"] > 0 or not training)
        return Views(act=acts, context=training and self.spec.layout == "flat")

    def augment(
        self, examples: Sequence[Example], training: bool, progress: float
    ) -> Sequence[Example]:
        if not (training and self.settings.swap_values):
            return examples
        examples = split_replies(examples) if self.is_markov else examples
        return [self._with_other_values(example, progress) for example in examples]

    def _with_other_values(self, example: Example, progress: float) -> Example:
        rng = random.Random(f"{random_keys([example])} {progress}")
        if self.is_markov:
            turns = example.turns[: example.replies[0] + 1][-3:]
            example = example._replace(turns=turns, replies=[len(turns) - 1])
        return swap_values(example, self.codec, self.settings.pools, self.settings.swap_values, rng)

    def pieces(self, example: Example, views: Views) -> Iterator[Piece]:
        if self.is_markov:
            for at in example.replies:
                yield self.after(self.recent(example.turns, at), example.turns[at], views)
            return
        users = [at - 1 for at in example.replies if views.context and at > 1]
        yield from self.layout.pieces(
            example._replace(replies=sorted([*users, *example.replies])), views
        )

    def recent(self, turns: Sequence[Turn], at: int) -> list[Turn]:
        return markov_context(self.codec, turns, at)

    def after(self, context: Sequence[Turn], target: Turn, views: Views) -> Piece:
        (piece,) = self.layout.pieces(Example([*context, target], [len(context)], {}), views)
        return piece

    def spans(self, turn: Turn) -> Spans:
        return self.codec.split(turn.tokens.tolist())

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[TaskTargets, Counts]:
        replies = [turn for piece in pieces for turn in piece.replies if views.act]
        acts = torch.from_numpy(multi_hot(replies, len(self.spec.acts)))
        targets = TaskTargets(torch.from_numpy(self.labels(pieces)), acts)
        return targets, {"generation": len(targets.labels), "act": int(targets.acts.any(1).sum())}

    def sums(self, states: States, targets: TaskTargets) -> dict[str, Tensor]:
        return super().sums(states, targets) | self.act_sums(states, targets.acts)

    def act_sums(self, states: States, acts: Tensor) -> dict[str, Tensor]:
        logits = self.act_head(states["act"]).float()
        losses = act_losses(logits, acts)
        return {"act": (losses * acts.amax(1)).sum()} | (
            {} if self.training else act_tallies(logits, acts)
        )

    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        return super().scores(sums, counts) | act_scores(sums, self.spec.acts)

    def start_from(self, stored: Mapping[str, Tensor]) -> None:
        # Without the state loss, the learnt bias can blind every head to the previous state.
        if self.settings.resets_turn_bias:
            stored = {name: t for name, t in stored.items() if name != "stack.turn_bias"}
        super().start_from(stored)

    def fill_new_tokens(self, table: Tensor, known: int) -> None:
        initialise_markers(table, min(known, self.settings.known_tokens), self.codec.tokenizer)

    @torch.no_grad()
    def respond(
        self,
        examples: Sequence[Example],
        decoding: Decoding,
        given: Sequence[GoldInputs] = (),
        placeholders: bool = True,
    ) -> list[Tokens]:
        """Unless the state is given, its values are grounded in the user's words."""
        if decoding.no_repeat_earlier:
            raise UserError("no_repeat_earlier is not for a task model, whose states must repeat.")
        grounds = all(inputs.state is None for inputs in given)
        banned = [t for name, t in self.codec.ids.items() if name[0] == "[" and not placeholders]
        search = self.search(
            decoding,
            grammar=self.grammar(examples, given, grounds),
            suppressed_tokens=[*self.suppressed_tokens, *banned],
        )
        found = self.generate(self.prompts(examples), search, random_keys(examples))
        return [
            self.grounded(e, best) if grounds else best for e, (best, *_) in zip(examples, found)
        ]

    def grounded(self, example: Example, tokens: Tokens) -> Tokens:
        """The tokens, which start with a state, with its values as `Cues.grounded` has them."""
        codec, (*earlier, user) = self.codec, example.turns[: example.replies[-1]]
        written = codec.split(tokens).state
        state = codec.read_state(tuple(written))
        before = codec.read_state(tuple(self.spans(earlier[-1]).state)) if earlier else {}
        if state == before or not self.cues.around:
            return tokens
        texts = (self.text(turn.tokens) for turn in earlier)
        found = self.cues.grounded(state, before, self.text(user.tokens), texts)
        return tokens if found == state else [*codec.write_state(found), *tokens[len(written) :]]

    def propose(
        self,
        examples: Sequence[Example],
        decoding: Decoding,
        with_acts: bool = True,
        grounds: bool = False,
    ) -> list[Tokens]:
        """What stands before each example's last reply: the state, the look-up and the acts."""
        search = self.proposer(examples, decoding, with_acts)
        search.grammar = self.grammar(examples, grounds=grounds)
        found = self.generate(self.proposal_prompts(examples), search, random_keys(examples))
        return [
            self.grounded(e, best) if grounds else best for e, (best, *_) in zip(examples, found)
        ]

    def proposal_prompts(self, examples: Sequence[Example]) -> list[TokenSequence]:
        return self.prompts(examples)

    def proposing(self) -> Backbone:
        return self.stack

    def proposer(
        self, examples: Sequence[Example], decoding: Decoding, with_acts: bool = True
    ) -> Search:
        return self.search(
            dataclasses.replace(decoding, min_tokens=0, max_tokens=self.spec.limits.utterance),
            stack=self.proposing(),
            end=self.codec.end_acts if with_acts else self.codec.end_state,
            suppressed_tokens=[*self.suppressed_tokens, self.spec.eos],
            grammar=self.grammar(examples),
        )

    def grammar(
        self, examples: Sequence[Example], given: Sequence[GoldInputs] = (), grounds: bool = False
    ) -> Grammar:
        """Inserts the look-up after the state, and ends a span that reaches its limit."""
        codec, told = self.codec, given or [GoldInputs()] * len(examples)

        @functools.cache
        def looked_up(prompt: int, tokens: tuple[int, ...]) -> Tokens:
            example = examples[prompt]
            state = codec.read_state(
                tuple(self.grounded(example, list(tokens))) if grounds else tokens
            )
            active = told[prompt].domain or self.active(example.turns[: example.replies[-1]], state)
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
    def suppressed_tokens(self) -> list[int]:
        markers = set(self.codec.ids.values())
        return [token for token in Recipe.suppressed_tokens.func(self) if token not in markers]  # type: ignore[attr-defined]

    def text(self, tokens: Sequence[int] | Ints) -> str:
        tokens = list(map(int, tokens))
        is_system = self.codec.end_state in tokens
        return self.codec.read_reply(self.codec.split(tokens).reply if is_system else tokens)
