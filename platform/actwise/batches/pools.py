"""The examples of a split, counted by dialog: nothing here takes memory for each example."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from actwise.batches.hashing import shuffled
from actwise.shards.turn import Ints


class Pick(NamedTuple):
    """Consecutive replies of one dialog."""

    dialog: int
    first: int
    end: int
    labeled: bool | None
    """Whether `first` and `end` count its labelled replies, its unlabelled ones, or all."""


class Pool:
    """An endless sequence of examples: each once per epoch, in a new order every epoch."""

    def __init__(
        self, counts: Ints, among: NDArray[np.bool_], labeled: bool | None, key: tuple[int, ...]
    ) -> None:
        self.dialogs = np.flatnonzero(among & (counts > 0))
        self.counts = counts[self.dialogs]
        self.size = int(self.counts.sum())
        self.labeled = labeled
        self.key = key
        self._orders: dict[int, tuple[Ints, Ints]] = {}

    @functools.cached_property
    def _ends(self) -> Ints:
        return np.cumsum(self.counts, dtype=np.int64)

    def at(self, num_replies: Ints) -> list[Pick]:
        """Examples by their number in stored order."""
        rows = self._ends.searchsorted(num_replies, side="right")
        firsts = num_replies - (self._ends[rows] - self.counts[rows])
        pairs = zip(self.dialogs[rows].tolist(), firsts.tolist())
        return [Pick(dialog, first, first + 1, self.labeled) for dialog, first in pairs]

    def scattered(self, start: int, end: int) -> Iterator[Pick]:
        """A stretch of the sequence when single examples are shuffled."""
        for epoch, first, stop in self._epochs(start, end):
            yield from self.at(shuffled(np.arange(first, stop), self.size, *self.key, epoch))

    def by_dialog(self, start: int, end: int) -> Iterator[Pick]:
        """A stretch of the sequence when whole dialogs are shuffled."""
        for epoch, first, stop in self._epochs(start, end):
            order, ends = self._order(epoch)
            low, high = ends.searchsorted([first, stop - 1], side="right")
            for row, reach in zip(order[low : high + 1].tolist(), ends[low : high + 1].tolist()):
                begin = reach - int(self.counts[row])
                span = max(first, begin) - begin, min(stop, reach) - begin
                yield Pick(int(self.dialogs[row]), *span, self.labeled)

    def _epochs(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        while start < end:
            epoch, first = divmod(start, self.size)
            taken = min(end - start, self.size - first)
            yield epoch, first, first + taken
            start += taken

    def _order(self, epoch: int) -> tuple[Ints, Ints]:
        if epoch not in self._orders:
            # NumPy freezes the stream of RandomState, but not of Generator, across releases.
            seed = np.random.SeedSequence([*self.key, epoch]).generate_state(4)
            order = np.random.RandomState(seed).permutation(len(self.dialogs))
            self._orders = {epoch: (order, np.cumsum(self.counts[order], dtype=np.int64))}
        return self._orders[epoch]
