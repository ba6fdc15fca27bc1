"""The ways to lay a dialog's replies out as sequences.

The turn layout is GALAXY's: each reply has its own bidirectional copy of its context.
In the dialog layout a turn sees only itself and earlier ones, so one pass serves many replies.
The flat layout is GPT-2's: one text, read left to right.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from actwise.batches.packing import SLOT, Segment, TokenSequence, length
from actwise.shards.turn import Ints, Turn

T = TypeVar("T")
MAX_TURNS = 15
WINDOW_TURNS, CARRIED_TURNS = 31, 10
CHUNK_TURNS = 128
"""A new window starts at each multiple of this, so a long dialog can be read a chunk at a time."""

OUTPUT_NAMES = ("reply", "act", "act_again", "true", "false")
_SLOT = np.array([SLOT])


@dataclass(frozen=True)
class Limits:
    """In tokens."""

    utterance: int = 50
    context: int = 256
    """Of the turn layout."""
    window: int = 384
    """A window of the other layouts ends when a reply's history outgrows this or WINDOW_TURNS …"""
    carried: int = 128
    """… and the next one starts with this much of that history, or CARRIED_TURNS."""


class Example(NamedTuple):
    """A dialog, and which of its turns to predict."""

    turns: Sequence[Turn]
    replies: Sequence[int]
    negatives: dict[int, Ints]
    """A wrong reply for each of the replies that are to be selected."""
    dialog: int = 0
    """The dialog's number among the shards."""
    found: object = None
    """What a recipe's `explore` has found for it."""
    first_turn: int = 0
    """The number in the dialog of `turns[0]`: a multiple of CHUNK_TURNS."""


class Views(NamedTuple):
    """The outputs that are wanted. No token is laid out for the others."""

    reply: bool = True
    act: bool = True
    act_again: bool = False
    selection: bool = False
    context: bool = False
    """Whether what comes before a reply is predicted too."""


class Piece(NamedTuple):
    """An encoded example: sequences that must share a micro-batch, and their replies in order."""

    sequences: list[TokenSequence]
    replies: list[Turn]
    selections: int
    """How many of the replies are set against a wrong one."""
    extra: object = None
    """Whatever else its recipe needs for the targets."""
    other_tokens: int = 0
    """The tokens that it gives a recipe's other backbones."""

    def extra_as(self, kind: type[T]) -> T:
        assert isinstance(self.extra, kind)
        return self.extra

    def num_tokens(self) -> int:
        return sum(map(length, self.sequences)) + self.other_tokens


@dataclass(frozen=True)
class Layout(ABC):
    bos: int
    eos: int
    limits: Limits = Limits()
    shares_history: ClassVar[bool]

    @abstractmethod
    def pieces(self, example: Example, views: Views) -> Iterator[Piece]: ...

    def labels(self, reply: Ints) -> Ints:
        """What a reply's rows predict. A reply that is cut short does not end."""
        most = self.limits.utterance + 1
        return np.append(reply[:most], self.eos)[:most]

    def opened(self, reply: Ints) -> Ints:
        return np.concatenate(((self.bos,), reply[: self.limits.utterance]), dtype=np.int64)

    def closed(self, utterance: Ints) -> Ints:
        return np.concatenate((utterance[-self.limits.utterance :], (self.eos,)), dtype=np.int64)


class TurnLayout(Layout):
    shares_history = False

    def pieces(self, example: Example, views: Views) -> Iterator[Piece]:
        for at in example.replies:
            turn = example.turns[at]
            context = self.context(example.turns[max(0, at - MAX_TURNS) : at], turn.speaker)
            prefix = 1 + length(context)
            sequences = []
            if views.reply or views.act:
                sequences.append(with_slot_bidirectional("act" if views.act else None, context))
            if views.reply:
                reply = Segment(
                    self.opened(turn.tokens), prefix_length=prefix, causal=True, output="reply"
                )
                sequences[0].append(reply)
            if views.act_again:
                sequences.append(with_slot_bidirectional("act_again", context))
            if selected := views.selection and at in example.negatives:
                for output, tokens in (("true", turn.tokens), ("false", example.negatives[at])):
                    sequences.append(
                        with_slot_bidirectional(output, [*context, Segment(self.opened(tokens))])
                    )
            if sequences:
                yield Piece(sequences, [turn], selected)

    def context(self, history: Sequence[Turn], responder: int) -> TokenSequence:
        context, budget = [], self.limits.context
        for age, turn in enumerate(reversed(history), start=1):
            tokens = self.closed(turn.tokens)
            cut = max(0, len(tokens) - budget)
            role = int(turn.speaker != responder)
            context.append(Segment(tokens[cut:], role, age, first_position=cut))
            budget -= len(tokens)
            if budget <= 0:
                break
        return context[::-1]


def with_slot_bidirectional(output: str | None, segments: TokenSequence) -> TokenSequence:
    """A head slot and the segments, which all attend to each other."""
    rows = 1 + length(segments)
    return [s._replace(prefix_length=rows) for s in (Segment(_SLOT, output=output), *segments)]


class DialogLayout(Layout):
    """A reply is read left to right, so the rows that predict it are also later turns' history.

    Head slots and wrong candidates follow the history, where no other turn sees them.
    """

    shares_history = True

    def pieces(self, example: Example, views: Views) -> Iterator[Piece]:
        starts = _window_starts(example.turns[: example.replies[-1] + 1], self.limits)
        windows: dict[int, list[int]] = {}
        for at in example.replies:
            windows.setdefault(starts[at], []).append(at)
        for start, replies in windows.items():
            yield self._window(example, start, replies, views)

    def _window(self, example: Example, start: int, replies: list[int], views: Views) -> Piece:
        history, rows = [], 0
        for number, turn in enumerate(example.turns[start : replies[-1] + 1]):
            # The turn before a reply is always in its window, if need be without its start.
            if not number and self.limits.window <= min(len(turn.tokens), self.limits.utterance):
                turn = turn._replace(tokens=turn.tokens[1 - self.limits.window :])
            history.append(self._segment(turn, number, rows))
            rows += len(history[-1].tokens)
        targets = [history[at - start] for at in replies]

        def slots(output: str) -> TokenSequence:
            return [
                Segment(_SLOT, turn=t.turn, prefix_length=t.prefix_length, output=output)
                for t in targets
            ]

        selected = [at for at in replies if views.selection and at in example.negatives]
        needs_last = views.reply or replies[-1] in selected
        first = history[:] if needs_last else history[:-1]
        if views.reply:
            for target in targets:
                first[target.turn] = target._replace(output="reply")
        if views.act:
            first += slots("act")
        for at in selected:  # The wrong reply is encoded exactly as the true one is, in its place.
            true = history[at - start]
            false = true._replace(tokens=self.opened(example.negatives[at]))
            slot = Segment(_SLOT, turn=true.turn, prefix_length=true.prefix_length)
            first.append(
                slot._replace(prefix_length=true.prefix_length + len(true.tokens), output="true")
            )
            first += [false, slot._replace(lookback=len(false.tokens), output="false")]
        again = [history[:-1] + slots("act_again")] if views.act_again else []
        return Piece([first, *again], [example.turns[at] for at in replies], len(selected))

    def _segment(self, turn: Turn, number: int, rows: int) -> Segment:
        """A window's turn, which comes after so many rows."""
        tokens = self.opened(turn.tokens) if turn.is_reply else self.closed(turn.tokens)
        return Segment(tokens, turn.speaker % 2, number, rows, causal=turn.is_reply)


class FlatLayout(DialogLayout):
    """Positions run through, and one marker stands between each turn and the next."""

    def _segment(self, turn: Turn, number: int, rows: int) -> Segment:
        tokens = self.opened(turn.tokens)[0 if number else 1 :]
        return Segment(tokens, turn.speaker % 2, number, rows, causal=True, first_position=rows)


def _window_starts(turns: Sequence[Turn], limits: Limits) -> list[int]:
    """The oldest turn that each turn sees. It depends on earlier turns only, as in decoding."""
    ends = [0]
    starts, start = [], 0
    for at, turn in enumerate(turns):
        is_full = ends[at] - ends[start] > limits.window or at - start > WINDOW_TURNS
        if is_full or at % CHUNK_TURNS == 0:
            start = max(start, at - CARRIED_TURNS)
            while ends[at] - ends[start] > limits.carried and start < at - 1:
                start += 1
        starts.append(start)
        ends.append(ends[-1] + min(len(turn.tokens), limits.utterance) + 1)
    return starts


LAYOUTS: dict[str, type[Layout]] = {"turn": TurnLayout, "dialog": DialogLayout, "flat": FlatLayout}
