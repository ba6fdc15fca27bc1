"""The two ways to lay a dialog's replies out as sequences.

The turn layout is GALAXY's: each reply has its own bidirectional copy of its context.
In the dialog layout a turn sees only itself and earlier ones, so one pass serves many replies.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from actwise.batches.packing import SLOT, Passage, Segment, length
from actwise.shards.reading import Ints, Turn

MAX_UTTERANCE = 50
MAX_TURNS, MAX_CONTEXT = 15, 256
WINDOW_TURNS, WINDOW_CONTEXT = 31, 384
"""A dialog window ends when a reply's history outgrows either of these …"""
CARRIED_TURNS, CARRIED_CONTEXT = 10, 128
"""… and the next one starts with this much of that history."""

READS = ("reply", "act", "act_again", "true", "false")
_SLOT = np.array([SLOT])


class Excerpt(NamedTuple):
    """A dialog, and which of its turns to predict."""

    turns: Sequence[Turn]
    replies: Sequence[int]
    negatives: dict[int, Ints]
    """A wrong reply for each of the replies that are to be selected."""


class Views(NamedTuple):
    """The outputs that are wanted. No row is laid out for the others."""

    reply: bool = True
    act: bool = True
    act_again: bool = False
    selection: bool = False


class Piece(NamedTuple):
    """Passages that must share a micro-batch, and the replies that they serve, in order."""

    passages: list[Passage]
    replies: list[Turn]
    selections: int
    """How many of the replies are set against a wrong one."""

    def rows(self) -> int:
        return sum(map(length, self.passages))


@dataclass(frozen=True)
class Layout(ABC):
    bos: int
    eos: int
    shares_history: ClassVar[bool]

    @abstractmethod
    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]: ...

    def labels(self, reply: Ints) -> Ints:
        """What a reply's rows predict. A reply that is cut short does not end."""
        return np.append(reply[: MAX_UTTERANCE + 1], self.eos)[: MAX_UTTERANCE + 1]

    def _opened(self, reply: Ints) -> Ints:
        return np.concatenate(((self.bos,), reply[:MAX_UTTERANCE]), dtype=np.int64)

    def _closed(self, utterance: Ints) -> Ints:
        return np.concatenate((utterance[-MAX_UTTERANCE:], (self.eos,)), dtype=np.int64)


class TurnLayout(Layout):
    shares_history = False

    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]:
        for at in excerpt.replies:
            turn = excerpt.turns[at]
            context = self._context(excerpt.turns[max(0, at - MAX_TURNS) : at], turn.speaker)
            prefix = 1 + length(context)
            passages = []
            if views.reply or views.act:
                passages.append(_all_seeing("act" if views.act else None, context))
            if views.reply:
                reply = Segment(self._opened(turn.tokens), sees=prefix, causal=True, read="reply")
                passages[0].append(reply)
            if views.act_again:
                passages.append(_all_seeing("act_again", context))
            if selected := views.selection and at in excerpt.negatives:
                for read, tokens in (("true", turn.tokens), ("false", excerpt.negatives[at])):
                    passages.append(_all_seeing(read, [*context, Segment(self._opened(tokens))]))
            if passages:
                yield Piece(passages, [turn], selected)

    def _context(self, history: Sequence[Turn], responder: int) -> Passage:
        context, room = [], MAX_CONTEXT
        for age, turn in enumerate(reversed(history), start=1):
            tokens = self._closed(turn.tokens)
            cut = max(0, len(tokens) - room)
            role = int(turn.speaker != responder)
            context.append(Segment(tokens[cut:], role, age, first_position=cut))
            room -= len(tokens)
            if room <= 0:
                break
        return context[::-1]


def _all_seeing(read: str | None, segments: Passage) -> Passage:
    """A head slot and the segments, all in sight of each other."""
    rows = 1 + length(segments)
    return [s._replace(sees=rows) for s in (Segment(_SLOT, read=read), *segments)]


class DialogLayout(Layout):
    """A reply is read left to right, so the rows that predict it are also later turns' history.

    Head slots and wrong candidates follow the history, where no other turn sees them.
    """

    shares_history = True

    def pieces(self, excerpt: Excerpt, views: Views) -> Iterator[Piece]:
        starts = _window_starts(excerpt.turns[: excerpt.replies[-1] + 1])
        windows: dict[int, list[int]] = {}
        for at in excerpt.replies:
            windows.setdefault(starts[at], []).append(at)
        for start, replies in windows.items():
            yield self._window(excerpt, start, replies, views)

    def _window(self, excerpt: Excerpt, start: int, replies: list[int], views: Views) -> Piece:
        history, rows = [], 0
        for number, turn in enumerate(excerpt.turns[start : replies[-1] + 1]):
            tokens = self._opened(turn.tokens) if turn.is_reply else self._closed(turn.tokens)
            history.append(Segment(tokens, turn.speaker % 2, number, rows, causal=turn.is_reply))
            rows += len(tokens)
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
            false = true._replace(tokens=self._opened(excerpt.negatives[at]))
            slot = Segment(_SLOT, turn=true.turn, sees=true.sees)
            first.append(slot._replace(sees=true.sees + len(true.tokens), read="true"))
            first += [false, slot._replace(sees_back=len(false.tokens), read="false")]
        again = [history[:-1] + slots("act_again")] if views.act_again else []
        return Piece([first, *again], [excerpt.turns[at] for at in replies], len(selected))


def _window_starts(turns: Sequence[Turn]) -> list[int]:
    """The oldest turn that each turn sees. It depends on earlier turns only, as in decoding."""
    ends = [0]
    starts, start = [], 0
    for at, turn in enumerate(turns):
        if ends[at] - ends[start] > WINDOW_CONTEXT or at - start > WINDOW_TURNS:
            while ends[at] - ends[start] > CARRIED_CONTEXT or at - start > CARRIED_TURNS:
                start += 1
        starts.append(start)
        ends.append(ends[-1] + min(len(turn.tokens), MAX_UTTERANCE) + 1)
    return starts


LAYOUTS: dict[str, type[Layout]] = {"turn": TurnLayout, "dialog": DialogLayout}
