"""The ways to lay a dialog's replies out as sequences.

The turn layout is GALAXY's: each reply has its own bidirectional copy of its context.
In the dialog layout a turn sees only itself and earlier ones, so one pass serves many replies.
The flat layout is GPT-2's: one text, read left to right.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from actwise.batches.packing import SLOT, Passage, Segment, length
from actwise.shards.turn import Ints, Turn

MAX_TURNS = 15
WINDOW_TURNS, CARRIED_TURNS = 31, 10
CHUNK_TURNS = 128
"""A new window starts at each multiple of this, so a long dialog can be read a chunk at a time."""

READS = ("reply", "act", "act_again", "true", "false")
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


class Excerpt(NamedTuple):
    """A dialog, and which of its turns to predict."""

    turns: Sequence[Turn]
    replies: Sequence[int]
    negatives: dict[int, Ints]
    """A wrong reply for each of the replies that are to be selected."""
    dialog: int = 0
    """The dialog's number among the shards."""
    found: Any = None
    """What a recipe's `explore` has found for it."""
    first_turn: int = 0
    """The number in the dialog of `turns[0]`: a multiple of CHUNK_TURNS."""


class Views(NamedTuple):
    """The outputs that are wanted. No row is laid out for the others."""

    reply: bool = True
    act: bool = True
    act_again: bool = False
    selection: bool = False
    context: bool = False
    """Whether what comes before a reply is predicted too."""


class Piece(NamedTuple):
    """Passages that must share a micro-batch, and the replies that they serve, in order."""

    passages: list[Passage]
    replies: list[Turn]
    selections: int
    """How many of the replies are set against a wrong one."""
    extra: Any = None
    """Whatever else its recipe needs for the targets."""
    other_rows: int = 0
    """Those that it gives a recipe's other stacks."""

    def rows(self) -> int:
        return sum(map(length, self.passages)) + self.other_rows


@dataclass(frozen=True)
class Layout(ABC):
    bos: int
    eos: int
    limits: Limits = Limits()
    shares_history: ClassVar[bool]

    @abstractmethod
    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]: ...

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

    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]:
        for at in excerpt.replies:
            turn = excerpt.turns[at]
            context = self.context(excerpt.turns[max(0, at - MAX_TURNS) : at], turn.speaker)
            prefix = 1 + length(context)
            passages = []
            if views.reply or views.act:
                passages.append(all_seeing("act" if views.act else None, context))
            if views.reply:
                reply = Segment(self.opened(turn.tokens), sees=prefix, causal=True, read="reply")
                passages[0].append(reply)
            if views.act_again:
                passages.append(all_seeing("act_again", context))
            if selected := views.selection and at in excerpt.negatives:
                for read, tokens in (("true", turn.tokens), ("false", excerpt.negatives[at])):
                    passages.append(all_seeing(read, [*context, Segment(self.opened(tokens))]))
            if passages:
                yield Piece(passages, [turn], selected)

    def context(self, history: Sequence[Turn], responder: int) -> Passage:
        context, room = [], self.limits.context
        for age, turn in enumerate(reversed(history), start=1):
            tokens = self.closed(turn.tokens)
            cut = max(0, len(tokens) - room)
            role = int(turn.speaker != responder)
            context.append(Segment(tokens[cut:], role, age, first_position=cut))
            room -= len(tokens)
            if room <= 0:
                break
        return context[::-1]


def all_seeing(read: str | None, segments: Passage) -> Passage:
    """A head slot and the segments, all in sight of each other."""
    rows = 1 + length(segments)
    return [s._replace(sees=rows) for s in (Segment(_SLOT, read=read), *segments)]


class DialogLayout(Layout):
    """A reply is read left to right, so the rows that predict it are also later turns' history.

    Head slots and wrong candidates follow the history, where no other turn sees them.
    """

    shares_history = True

    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]:
        starts = _window_starts(excerpt.turns[: excerpt.replies[-1] + 1], self.limits)
        windows: dict[int, list[int]] = {}
        for at in excerpt.replies:
            windows.setdefault(starts[at], []).append(at)
        for start, replies in windows.items():
            yield self._window(excerpt, start, replies, views)

    def _window(self, excerpt: Excerpt, start: int, replies: list[int], views: Views) -> Piece:
        history, rows = [], 0
        for number, turn in enumerate(excerpt.turns[start : replies[-1] + 1]):
            # The turn before a reply is always in its window, if need be without its start.
            if not number and self.limits.window <= min(len(turn.tokens), self.limits.utterance):
                turn = turn._replace(tokens=turn.tokens[1 - self.limits.window :])
            history.append(self._segment(turn, number, rows))
            rows += len(history[-1].tokens)
        targets = [history[at - start] for at in replies]

        def slots(read: str) -> Passage:
            return [Segment(_SLOT, turn=t.turn, sees=t.sees, read=read) for t in targets]

        selected = [at for at in replies if views.selection and at in excerpt.negatives]
        needs_last = views.reply or replies[-1] in selected
        first = history[:] if needs_last else history[:-1]
        if views.reply:
            for target in targets:
                first[target.turn] = target._replace(read="reply")
        if views.act:
            first += slots("act")
        for at in selected:  # The wrong reply is encoded exactly as the true one is, in its place.
            true = history[at - start]
            false = true._replace(tokens=self.opened(excerpt.negatives[at]))
            slot = Segment(_SLOT, turn=true.turn, sees=true.sees)
            first.append(slot._replace(sees=true.sees + len(true.tokens), read="true"))
            first += [false, slot._replace(sees_back=len(false.tokens), read="false")]
        again = [history[:-1] + slots("act_again")] if views.act_again else []
        return Piece([first, *again], [excerpt.turns[at] for at in replies], len(selected))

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
