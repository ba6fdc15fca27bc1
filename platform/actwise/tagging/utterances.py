"""What the tagger reads: the tokens of many dialogs' utterances, and who says each."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from actwise.shards.turn import ASSISTANT, Ints, Turn

Floats = NDArray[np.floating[Any]]
SIDES = ("assistant", "user")
"""Peers count as assistants."""
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Utterances:
    tokens: Ints
    """Of all utterances, one after another."""
    lengths: Ints
    dialogs: Ints
    """The number of each utterance's dialog. A dialog's utterances are together, in order."""
    speakers: Ints
    sides: Ints
    """Indices into SIDES."""

    @classmethod
    def of_turns(cls, dialogs: Sequence[Sequence[Turn]]) -> Utterances:
        turns = [turn for dialog in dialogs for turn in dialog]
        numbers = np.repeat(np.arange(len(dialogs)), [len(dialog) for dialog in dialogs])
        speakers = np.array([turn.speaker for turn in turns])
        is_reply = np.array([turn.is_reply for turn in turns])
        # Only among peers does anyone but the assistant reply.
        among_peers = np.isin(numbers, numbers[is_reply & (speakers != ASSISTANT)])
        return cls(
            tokens=np.concatenate([turn.tokens for turn in turns]),
            lengths=np.array([len(turn.tokens) for turn in turns]),
            dialogs=numbers,
            speakers=speakers,
            sides=((speakers != ASSISTANT) & ~among_peers).astype(np.int64),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    @functools.cached_property
    def neighbours(self) -> tuple[Ints, Ints]:
        """The nearest utterance of another speaker before each one, and after it, or else -1.

        Where a dialog holds only one speaker's words, they are the adjacent utterances.
        """
        opens_dialog = np.diff(self.dialogs, prepend=-1) != 0
        changes_speaker = (np.diff(self.speakers, prepend=0) != 0) & ~opens_dialog
        in_monologue = ~np.isin(self.dialogs, self.dialogs[changes_speaker])
        opens_turn = opens_dialog | changes_speaker | in_monologue
        turns, starts = np.cumsum(opens_turn) - 1, np.flatnonzero(opens_turn)
        start, end = starts[turns], np.append(starts[1:], len(self))[turns]
        is_boundary = np.append(opens_dialog, True)
        return np.where(is_boundary[start], -1, start - 1), np.where(is_boundary[end], -1, end)

    def around(self, vectors: Floats) -> Floats:
        """[utterances, 2 x width]: the vectors of the two neighbours, or zeros for none."""
        padded = np.concatenate([vectors, np.zeros_like(vectors[:1])])
        return np.concatenate([padded[rows] for rows in self.neighbours], axis=1)

    def keys(self) -> Ints:
        """A hash of each utterance with its side and its neighbours."""
        starts = np.cumsum(self.lengths) - self.lengths
        positions = np.arange(len(self.tokens)) - np.repeat(starts, self.lengths)
        terms = (self.tokens.astype(np.uint64) + 1) * _HASH_BASE ** positions.astype(np.uint64)
        totals = np.cumsum(np.append(np.uint64(0), terms))
        own = totals[starts + self.lengths] - totals[starts] + self.sides.astype(np.uint64)
        before, after = (np.append(own, np.uint64(0))[rows] for rows in self.neighbours)
        keys: Ints = ((before * np.uint64(31) + own) * np.uint64(8191) + after).view(np.int64)
        return keys
