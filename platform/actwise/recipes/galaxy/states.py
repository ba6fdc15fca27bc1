"""Pre-training on the sequences of fine-tuning: the last state and reply, the user's words, and
then the next state, acts and delexicalised reply."""

import dataclasses
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from actwise.batches.layouts import Example, Layout, Limits, Piece
from actwise.recipes.base import REPLIES, random_keys
from actwise.recipes.galaxy.slot_induction import NO_SLOT, SlotInduction
from actwise.recipes.task.augmentation import swap_values
from actwise.recipes.task.context import markov_context
from actwise.shards.turn import ASSISTANT, Turn
from actwise.tasks.dialogs import Exchange
from actwise.tasks.domain import Domain
from actwise.tasks.spans import INDUCED_SLOTS, Codec, Spans, Tokens

_TURN_TOKENS = 191
_SWAP_CHANCE = 0.5
_INDUCED_SHARE = 0.5
"""Of the examples from dialogs that have states. Induced ones teach copying better."""
_INDUCED_TURNS = 32
"""An induced state gathers the values of so many turns."""


class StateExamples:
    def __init__(
        self,
        options: Mapping[str, Any],
        tokenizer: Tokenizer,
        layout: Layout,
        positions: int,
        induction: SlotInduction,
    ) -> None:
        self.codec, self.pools = Codec(Domain(**options["domain"]), tokenizer), options["pools"]
        self.induction = induction
        turn = min(_TURN_TOKENS, positions // 3 - 1)
        context = 2 * (turn + 1)
        self.layout = dataclasses.replace(layout, limits=Limits(turn, context, context, context))

    def pieces(self, example: Example, progress: float) -> Iterator[Piece]:
        """One for each reply to a user. It has its labels as `extra`, and serves no reply."""
        for at in example.replies:
            if example.turns[at].speaker != ASSISTANT or example.turns[at - 1].is_reply:
                continue
            rng = random.Random(f"{random_keys([example._replace(replies=[at])])} {progress}")
            can_induce = self.induction.is_fitted
            if example.turns[at].frame and not (can_induce and rng.random() < _INDUCED_SHARE):
                yield self._piece(self._labeled(example.turns, at, rng))
            elif can_induce:
                yield self._piece(self._induced(example.turns, at))

    def _piece(self, turns: Sequence[Turn]) -> Piece:
        turns = [*markov_context(self.codec, turns, len(turns) - 1), turns[-1]]
        (piece,) = self.layout.pieces(Example(turns, [len(turns) - 1], {}), REPLIES)
        sequence = [s._replace(output="state") if s.output else s for s in piece.sequences[0]]
        return Piece([sequence], [], 0, self.layout.labels(turns[-1].tokens))

    def _labeled(self, turns: Sequence[Turn], at: int, rng: random.Random) -> Sequence[Turn]:
        """The last three turns, with the assistant's as fine-tuning spells them."""
        recent = [
            self._system(self.codec.encode(Exchange.of_frame(turn.frame), ""))
            if turn.frame
            else turn
            for turn in turns[max(0, at - 2) : at + 1]
        ]
        recent_example = Example(recent, [len(recent) - 1], {})
        return swap_values(recent_example, self.codec, self.pools, _SWAP_CHANCE, rng).turns

    def _induced(self, turns: Sequence[Turn], at: int) -> Sequence[Turn]:
        """As `_labeled`. A state has the user's latest value of each slot."""
        values: dict[int, Tokens] = {}
        recent = []
        for number in range(max(0, at - _INDUCED_TURNS), at + 1):
            turn = turns[number]
            if turn.speaker != ASSISTANT:
                values |= dict(run for run in self.induction.runs(turn.tokens) if run[0] != NO_SLOT)
            if number >= at - 2:
                recent.append(
                    self._induced_turn(values, turn) if turn.speaker == ASSISTANT else turn
                )
        return recent

    def _induced_turn(self, values: Mapping[int, Tokens], turn: Turn) -> Turn:
        ids, state, reply = self.codec.ids, [], []
        for slot, value in sorted(values.items()):
            state += [ids[f"<slot:{INDUCED_SLOTS[slot]}>"], *value]
        for slot, run in self.induction.runs(turn.tokens):
            reply += run if slot == NO_SLOT else [ids[f"[value_{INDUCED_SLOTS[slot]}]"]]
        return self._system(Spans(state, [], [], reply))

    def _system(self, spans: Spans) -> Turn:
        return Turn(np.array(self.codec.join(spans)), ASSISTANT, True)
