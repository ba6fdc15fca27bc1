"""(seed, step) → examples. Every worker derives the same global batch and reads only its share."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from actwise.batches.hashing import mix
from actwise.batches.layouts import CHUNK_TURNS, Example, Limits
from actwise.batches.pools import Pick, Pool
from actwise.errors import UserError
from actwise.shards.format import SPLITS
from actwise.shards.reading import Shards, evenly_spaced
from actwise.shards.turn import Ints, Turn

_NEGATIVE_TRIES = 64
_SAMPLED_TURNS = 2048
_COMPARED_TOKENS = 50
"""A wrong reply differs from the true one within so many tokens, so no cut makes them equal."""


@dataclass(frozen=True)
class Mixture:
    batch: int
    seed: int = 0
    whole_dialogs: bool = False
    labeled_ratio: float = 1.0
    labeled_share: float | None = None
    weights: Sequence[float] = field(default_factory=tuple)
    """One for each shard set. Without them, sets count by their size."""
    labeled_steps: int = 0
    """So many first steps have labelled examples alone."""


class Split:
    """The dialogs of one split, with some of their labels hidden."""

    def __init__(
        self,
        shards: Shards,
        name: str,
        labeled_ratio: float = 1,
        seed: int = 0,
        without: Ints | None = None,
    ) -> None:
        """`without` holds the keys of dialogs to leave out."""
        self.shards = shards
        self.seed = seed
        self.among = shards.split == SPLITS.index(name)
        if name == "train" and len(shards.manifests) > 1:  # One set may hold out another's dialog.
            self.among &= ~np.isin(shards.key, shards.key[~self.among])
        if without is not None:
            self.among &= ~np.isin(shards.key, without)
        self.labeled_replies = shards.labeled_replies.copy()
        if labeled_ratio < 1:
            labeled = np.flatnonzero(self.among & (self.labeled_replies > 0))
            ranked = labeled[np.argsort(mix(shards.key[labeled], seed), kind="stable")]
            self.labeled_replies[ranked[math.ceil(round(labeled_ratio * len(ranked), 6)) :]] = 0
        self.everything = self.pool(None)
        if not self.everything.size:
            raise UserError(f"The data has no replies in its {name} split. See `actwise inspect`.")

    def pool(self, labeled: bool | None, shard_set: int | None = None) -> Pool:
        counts: Ints = self.shards.replies
        if labeled is not None:
            counts = self.labeled_replies if labeled else counts - self.labeled_replies
        among: NDArray[np.bool_] = self.among
        if shard_set is not None:
            first, end = self.shards.set_starts[shard_set : shard_set + 2]
            among = np.zeros_like(among)
            among[first:end] = self.among[first:end]
        kind = [None, False, True].index(labeled)
        return Pool(counts, among, labeled, key=(self.seed, kind, shard_set or 0))

    def read(self, picks: Sequence[Pick], draw: int | None) -> list[Example]:
        """The picks' turns and, for each value of `draw`, another set of selection negatives."""
        examples = [self._example(pick) for pick in picks]
        if draw is not None:
            self._add_negatives(picks, examples, draw)
        return examples

    @property
    def has_true_labels(self) -> NDArray[np.bool_]:
        """Whether each dialog shows a label by a person."""
        shown: NDArray[np.bool_] = self.labeled_replies == self.shards.labeled_replies
        return self.shards.has_true_labels & shown

    def dialogs(self, wanted: NDArray[np.bool_], most: int) -> Iterator[list[Turn]]:
        """Up to `most` of the wanted dialogs, evenly spaced. A very long one gives its start."""
        for dialog in evenly_spaced(np.flatnonzero(self.among & wanted), most):
            yield self._turns(dialog, 0, _SAMPLED_TURNS)

    def _example(self, pick: Pick) -> Example:
        """The chunks of the dialog that hold the replies, and the one before for their context."""
        dialog = pick.dialog
        numbers = self.shards.reply_turns(dialog, None if self._is_hidden(dialog) else pick.labeled)
        replies: list[int] = numbers[pick.first : pick.end].tolist()
        first = max(0, replies[0] // CHUNK_TURNS - 1) * CHUNK_TURNS
        turns = self._turns(dialog, first, (replies[-1] // CHUNK_TURNS + 1) * CHUNK_TURNS)
        return Example(turns, [at - first for at in replies], {}, dialog, first_turn=first)

    def _turns(self, dialog: int, first: int, end: int) -> list[Turn]:
        turns = self.shards.turns(dialog, first, end)
        if self._is_hidden(dialog):
            return [turn._replace(acts=(), frame=None) for turn in turns]
        return turns

    def _is_hidden(self, dialog: int) -> bool:
        return bool(self.shards.labeled_replies[dialog] and not self.labeled_replies[dialog])

    def _add_negatives(self, picks: Sequence[Pick], examples: list[Example], draw: int) -> None:
        pending = [
            (example, at, pick.dialog << 20 | example.first_turn + at)
            for pick, example in zip(picks, examples)
            for at in example.replies
        ]
        # Where nearly every reply is the same text, an example may end with no negative.
        for attempt in range(_NEGATIVE_TRIES):
            if not pending:
                break
            draws = mix([name for _, _, name in pending], self.seed, draw, attempt)
            others = self.everything.at((draws % self.everything.size).astype(np.int64))
            for (example, at, _), other in zip(pending, others):
                tokens = self.shards.reply(other.dialog, other.first)
                true = example.turns[at].tokens
                if not np.array_equal(tokens[:_COMPARED_TOKENS], true[:_COMPARED_TOKENS]):
                    example.negatives[at] = tokens
            pending = [entry for entry in pending if entry[1] not in entry[0].negatives]

    def held_out(self, num_replies: int) -> list[Pick]:
        """A fixed sample for scoring. Labelled replies fill half of it, if there are enough."""
        labeled, unlabeled = self.pool(True), self.pool(False)
        count = min(labeled.size, max(num_replies - unlabeled.size, (num_replies + 1) // 2))
        rest = min(unlabeled.size, num_replies - count)
        return [*labeled.by_dialog(0, count), *unlabeled.by_dialog(0, rest)]

    def share(self, picks: Sequence[Pick], rank: int, ranks: int, shared: bool) -> list[Pick]:
        """One rank's picks: the longest go first, each to the rank with the fewest tokens.

        `shared` says that a pick's replies share one pass over their history.
        """
        if ranks == 1 or not picks:
            return list(picks)
        dialogs, firsts, ends = np.array([pick[:3] for pick in picks]).T
        # An estimate from the dialog's mean reply, so that no rank reads another's dialogs.
        history = self.shards.lengths[dialogs] * ends / self.shards.replies[dialogs]
        costs = history if shared else np.minimum(history, Limits.context) * (ends - firsts)
        loads, mine = [(0.0, other) for other in range(ranks)], []
        for at in np.argsort(-costs, kind="stable").tolist():
            load, taker = loads[0]
            heapq.heapreplace(loads, (load + float(costs[at]), taker))
            if taker == rank:
                mine.append(picks[at])
        return mine


class Sampler:
    def __init__(self, shards: Shards, mixture: Mixture) -> None:
        self.split = Split(shards, "train", mixture.labeled_ratio, mixture.seed)
        self.mixture = mixture
        share = mixture.labeled_share
        if mixture.labeled_steps:
            self._opening = self.split.pool(labeled=True)
        self._streams: list[tuple[Pool, float]] = []
        for labeled, part in {None: 1.0}.items() if share is None else _kinds(share):
            pools = self._weighted_pools(labeled)
            if not pools:
                raise UserError(
                    f"--labeled_share {share} needs {'' if labeled else 'un'}labelled training "
                    "examples, and there are none. Change --labeled_ratio, or leave the share out."
                )
            total = sum(weight for _, weight in pools)
            self._streams += [(pool, part * weight / total) for pool, weight in pools]

    def _weighted_pools(self, labeled: bool | None) -> list[tuple[Pool, float]]:
        if not self.mixture.weights:
            pool = self.split.everything if labeled is None else self.split.pool(labeled)
            return [(pool, 1.0)] if pool.size else []
        return [
            (pool, weight * pool.size / self.split.pool(None, at).size)
            for at, weight in enumerate(self.mixture.weights)
            if (pool := self.split.pool(labeled, at)).size
        ]

    def picks(self, step: int) -> list[Pick]:
        """The global batch of a step. Steps count from 1."""
        if step <= self.mixture.labeled_steps:
            end = step * self.mixture.batch
            return list(self._opening.scattered(end - self.mixture.batch, end))
        step -= self.mixture.labeled_steps
        stretch = Pool.by_dialog if self.mixture.whole_dialogs else Pool.scattered
        starts, ends = (self._drawn(steps * self.mixture.batch) for steps in (step - 1, step))
        return [
            pick
            for (pool, _), start, end in zip(self._streams, starts, ends)
            for pick in stretch(pool, start, end)
        ]

    def _drawn(self, num_replies: int) -> list[int]:
        """Each stream's part of the first `num_replies`. No part shrinks as the total grows."""
        weights, parts = [weight for _, weight in self._streams], []
        for at, weight in enumerate(weights):
            parts.append(round(num_replies * (weight / sum(weights[at:]))))
            num_replies -= parts[-1]
        return parts


def _kinds(labeled_share: float) -> list[tuple[bool | None, float]]:
    parts = [(True, labeled_share), (False, 1 - labeled_share)]
    return [(labeled, part) for labeled, part in parts if part > 0]
