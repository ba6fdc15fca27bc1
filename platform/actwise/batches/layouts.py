"""The ways to lay a dialog's replies out as sequences.

The turn layout is GALAXY's: each reply has its own bidirectional copy of its context.
In the dialog layout a turn sees only itself and earlier ones, so one pass serves many replies.
The flat layout is GPT-2's: one text, read left to right.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from actwise.batches.chat_template import ChatTemplate
from actwise.batches.packing import SLOT, Segment, TokenSequence, length
from actwise.shards.turn import ASSISTANT, Ints, Turn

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
    shares_context: bool = False
    """Whether both act slots read one encoding of the context, where the layout allows it."""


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

    def extra_as[T](self, kind: type[T]) -> T:
        assert isinstance(self.extra, kind)
        return self.extra

    def num_tokens(self) -> int:
        """Without a shared opening."""
        shared = len(self.shared_opening()) * len(self.sequences)
        return sum(map(length, self.sequences)) - shared + self.other_tokens

    def shared_opening(self) -> tuple[int, ...]:
        """The tokens with which all its sequences start, if other pieces may use their copy."""
        first = self.sequences[0][0]
        return tuple(first.tokens.tolist()) if first.is_shared else ()


@dataclass(frozen=True)
class Layout(ABC):
    bos: int
    eos: int
    limits: Limits = Limits()
    has_running_positions: bool = False
    """Otherwise positions restart in each turn."""
    shares_history: ClassVar[bool]

    @abstractmethod
    def pieces(self, example: Example, views: Views) -> Iterator[Piece]: ...

    def for_tasks(self) -> Layout:
        """For sequences that hold states."""
        return self

    def labels(self, reply: Ints) -> Ints:
        """What a reply's rows predict. A reply that is cut short does not end."""
        most = self.limits.utterance + 1
        return np.concatenate((reply[:most], (self.eos,)), dtype=np.int64)[:most]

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
        starts = self._window_starts(example.turns[: example.replies[-1] + 1])
        windows: dict[int, list[int]] = {}
        for at in example.replies:
            windows.setdefault(starts[at], []).append(at)
        for start, replies in windows.items():
            yield self._window(example, start, replies, views)

    def _window(self, example: Example, start: int, replies: list[int], views: Views) -> Piece:
        turns = list(example.turns[start : replies[-1] + 1])
        # The turn before a reply is always in its window, if need be without its start.
        if self.limits.window <= min(len(turns[0].tokens), self.limits.utterance):
            turns[0] = turns[0]._replace(tokens=turns[0].tokens[1 - self.limits.window :])
        history: TokenSequence = []
        places, used = {}, 0
        for number in range(len(turns)):
            history += (segments := self._segments(turns, number, used))
            places[start + number], used = len(history) - 1, used + length(segments)

        def slot(turn: Segment, output: str, seen: int = 0) -> Segment:
            """It attends to what precedes the turn, and comes `seen` tokens into it."""
            position = turn.prefix_length + seen if self.has_running_positions else 0
            return Segment(
                _SLOT, 0, turn.turn, turn.prefix_length, False, 0, position, output=output
            )

        def slots(output: str) -> TokenSequence:
            return [slot(history[places[at]], output) for at in replies]

        selected = [at for at in replies if views.selection and at in example.negatives]
        first = history[:] if views.reply or replies[-1] in selected else history[:-1]
        for at in replies if views.reply else ():
            self._add_reply(first, places[at], example.turns[at])
        if views.act:
            first += slots("act")
        for at in selected:  # The wrong reply is encoded exactly as the true one is, in its place.
            true, wrong = history[places[at]], example.negatives[at][: self.limits.utterance]
            false = true._replace(tokens=np.append(true.tokens[0], wrong))
            true_end, false_size = true.prefix_length + len(true.tokens), len(false.tokens)
            first.append(slot(true, "true", len(true.tokens))._replace(prefix_length=true_end))
            first += [false, slot(true, "false", false_size)._replace(lookback=false_size)]
        again = [history[:-1] + slots("act_again")] if views.act_again else []
        if again and views.shares_context:
            first, again = first + slots("act_again"), []
        return Piece([first, *again], [example.turns[at] for at in replies], len(selected))

    def _segments(self, turns: Sequence[Turn], number: int, used: int) -> TokenSequence:
        """Those of a window's turn, which comes after `used` tokens. The last holds its words."""
        turn, position = turns[number], used if self.has_running_positions else 0
        tokens = self.opened(turn.tokens) if turn.is_reply else self.closed(turn.tokens)
        return [Segment(tokens, turn.speaker % 2, number, used, turn.is_reply, 0, position)]

    def _window_starts(self, turns: Sequence[Turn]) -> list[int]:
        return _window_starts(turns, self.limits, WINDOW_TURNS, tokens_per_turn=1)

    def _add_reply(self, sequence: TokenSequence, place: int, turn: Turn) -> None:
        sequence[place] = sequence[place]._replace(output="reply")


@dataclass(frozen=True)
class FlatLayout(DialogLayout):
    """Positions run through, and one marker stands between each turn and the next."""

    has_running_positions: bool = True

    def _segments(self, turns: Sequence[Turn], number: int, used: int) -> TokenSequence:
        tokens = self.opened(turns[number].tokens)[0 if number else 1 :]
        return [Segment(tokens, turns[number].speaker % 2, number, used, True, 0, used)]


@dataclass(frozen=True, kw_only=True)
class ChatLayout(FlatLayout):
    """The flat layout with a chat model's own template around the turns."""

    template: ChatTemplate

    def for_tasks(self) -> ChatLayout:
        template = self.template.for_tasks()
        return dataclasses.replace(self, bos=template.reply_header[-1], template=template)

    def _window_starts(self, turns: Sequence[Turn]) -> list[int]:
        return _window_starts(turns, self.limits, CHUNK_TURNS, self.template.tokens_per_turn)

    def _segments(self, turns: Sequence[Turn], number: int, used: int) -> TokenSequence:
        template, turn, most = self.template, turns[number], self.limits.utterance
        role = turn.speaker % 2
        header = template.headers[role] if number else template.opening(role, turns[-1].system)
        words = turn.tokens[:most] if turn.is_reply else turn.tokens[-most:]
        parts = np.array(header[:-1], np.int64), np.append(np.array(header[-1:], np.int64), words)
        lead, own = (
            Segment(tokens, role, number, start, True, 0, start)
            for tokens, start in zip(parts, (used, used + len(parts[0])))
        )
        return [lead._replace(is_shared=not number and len(lead.tokens) > 0), own]

    def _add_reply(self, sequence: TokenSequence, place: int, turn: Turn) -> None:
        """Where a reply's header differs from an earlier turn's, it is written in a branch."""
        lead, header = sequence[place - 1], self.template.reply_header
        if turn.speaker % 2 != ASSISTANT or header == self.template.headers[ASSISTANT]:
            return super()._add_reply(sequence, place, turn)
        lead = lead._replace(tokens=np.array(header[:-1], np.int64))
        position, reply = lead.first_position + len(lead.tokens), self.opened(turn.tokens)
        own = lead._replace(tokens=reply, lookback=len(lead.tokens), first_position=position)
        sequence += [lead, own._replace(output="reply")]


def _window_starts(
    turns: Sequence[Turn], limits: Limits, most_turns: int, tokens_per_turn: int
) -> list[int]:
    """The oldest turn that each turn sees. It depends on earlier turns only, as in decoding."""
    ends = [0]
    starts, start = [], 0
    for at, turn in enumerate(turns):
        is_full = ends[at] - ends[start] > limits.window or at - start > most_turns
        if is_full or at % CHUNK_TURNS == 0:
            start = max(start, at - CARRIED_TURNS)
            while ends[at] - ends[start] > limits.carried and start < at - 1:
                start += 1
        starts.append(start)
        ends.append(ends[-1] + min(len(turn.tokens), limits.utterance) + tokens_per_turn)
    return starts


LAYOUTS: dict[str, type[Layout]] = {"turn": TurnLayout, "dialog": DialogLayout, "flat": FlatLayout}
