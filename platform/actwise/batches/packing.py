"""Sequences → one flat run of rows, with a description of who sees whom."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from actwise.shards.turn import Ints

SLOT = -1
"""The token id of a head slot: a learned vector with no position, role or turn."""

_GRANULES_PER_BAND = 5
T = TypeVar("T")
Array = TypeVar("Array")
"""NumPy arrays while a pack is built, tensors once it is on the device."""


class Segment(NamedTuple):
    """Consecutive rows. Each sees its own segment and the first `sees` rows of its sequence."""

    tokens: Ints
    role: int = 0
    turn: int = 0
    sees: int = 0
    causal: bool = False
    """Whether a row sees its own segment only up to itself."""
    sees_back: int = 0
    """How many rows just before the segment it also sees."""
    first_position: int = 0
    read: str | None = None
    """The name under which a loss reads these rows' final states."""


Passage = list[Segment]
"""One sequence. No row sees beyond its passage."""


class Block(NamedTuple):
    """Passages that attention handles as one padded batch."""

    passages: int
    queries: int
    keys: int
    bands: list[tuple[slice, int]]
    """Runs of queries, each with how many leading keys it needs. The rest are never computed."""


@dataclass
class Plan(Generic[Array]):
    """How one layer's rows are laid into blocks. Only attention ever sees padding."""

    blocks: list[Block]
    queries: Array
    """For each padded query place, its row among the layer's queries."""
    keys: Array
    """For each padded key place, its row."""
    places: Array
    """For each query, its padded place."""
    sight: Array
    """[4, padded queries]: the end of the prefix seen, the range of own rows seen, the turn."""


@dataclass
class Pack(Generic[Array]):
    tokens: Array
    positions: Array
    roles: Array
    turns: Array
    read_rows: Array
    """The rows that a loss reads, grouped by name."""
    read_counts: dict[str, int]
    inner: Plan[Array]
    last: Plan[Array]
    """The last layer's queries are the read rows alone."""
    seen_pairs: tuple[int, int]
    """Visible (query, key) pairs in an inner layer and in the last."""


def pack(passages: Sequence[Passage], reads: Sequence[str], granule: int) -> Pack[Ints]:
    """`granule` is the step of padded lengths: a larger one gives fewer and fuller blocks."""
    codes = {name: code for code, name in enumerate([*reads, None])}
    segments = [segment for passage in passages for segment in passage]
    table = np.array([(len(s.tokens), *s[1:-1], codes[s.read]) for s in segments], np.int64)
    sizes = table[:, 0]
    size, role, turn, sees, causal, sees_back, first_position, read = np.repeat(table.T, sizes, 1)
    in_segment = _counting(sizes)
    lengths = np.array([length(passage) for passage in passages])
    in_passage = _counting(lengths)
    own_start = in_passage - in_segment
    own_end = np.where(causal, in_passage + 1, own_start + size)
    sight = np.stack([sees, own_start - sees_back, own_end, turn])
    seen = sees + np.maximum(own_end - np.maximum(sight[1], sees), 0)

    counts = np.bincount(read, minlength=len(codes))[:-1]
    read_rows = np.argsort(read, kind="stable")[: counts.sum()]
    owners = np.repeat(np.arange(len(passages)), lengths)
    return Pack(
        tokens=np.concatenate([segment.tokens for segment in segments], dtype=np.int64),
        positions=first_position + in_segment,
        roles=role,
        turns=turn,
        read_rows=read_rows,
        read_counts=dict(zip(reads, counts.tolist())),
        inner=_plan(lengths, owners, sight, granule),
        last=_plan(lengths, owners[read_rows], sight[:, read_rows], granule),
        seen_pairs=(int(seen.sum()), int(seen[read_rows].sum())),
    )


def length(passage: Passage) -> int:
    return sum(len(segment.tokens) for segment in passage)


def in_a_row(segments: Iterable[Segment], read: str | None = None) -> Passage:
    """The segments as one causal text, with positions that run through."""
    passage: Passage = []
    rows = 0
    for segment in segments:
        passage.append(segment._replace(sees=rows, causal=True, first_position=rows, read=read))
        rows += len(segment.tokens)
    return passage


def cross_plan(queries: Ints, keys: Ints, causal: bool, granule: int) -> Plan[Ints]:
    """For passages whose queries see other rows than their own: all, or those up to their place."""
    owners = np.repeat(np.arange(len(queries)), queries)
    sight = np.zeros((4, len(owners)), np.int64)
    sight[0] = np.minimum(_counting(queries) + 1, keys[owners]) if causal else keys[owners]
    return _plan(keys, owners, sight, granule)


def fill(items: Iterable[T], rows: Callable[[T], int], budget: int) -> list[list[T]]:
    """Cut items into micro-batches of at most `budget` rows, with like sizes together.

    An item over the budget gets a micro-batch to itself.
    """
    sized = sorted(((rows(item), item) for item in items), key=lambda pair: -pair[0])
    groups: list[list[T]] = []
    room: list[int] = []
    for size, item in sized:
        at = next((at for at, left in enumerate(room) if size <= left), len(room))
        if at == len(room):
            groups.append([])
            room.append(budget)
        groups[at].append(item)
        room[at] -= size
    return groups


def _counting(sizes: Ints) -> Ints:
    """0, 1, 2, … within each of consecutive runs."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def _bands(reach: Ints, granule: int) -> list[tuple[slice, int]]:
    """Cut queries wherever later ones reach further, as they do when turns see only the past."""
    step = _GRANULES_PER_BAND * granule
    bands: list[tuple[slice, int]] = []
    for first in range(0, len(reach), step):
        keys = -(-int(reach[first : first + step].max()) // granule) * granule
        if bands and keys <= bands[-1][1] + granule:
            merged, most = bands.pop()
            bands.append((slice(merged.start, first + step), max(keys, most)))
        else:
            bands.append((slice(first, first + step), keys))
    return bands


def _plan(lengths: Ints, owners: Ints, sight: Ints, granule: int) -> Plan[Ints]:
    """`owners` names each query's passage. Padding repeats a real row, and is never seen."""
    key_starts = np.cumsum(lengths) - lengths
    by_passage = np.argsort(owners, kind="stable")
    counts = np.bincount(owners, minlength=len(lengths))
    query_starts = np.cumsum(counts) - counts
    padded = -(-lengths // granule) * granule
    blocks, queries, keys = [], [], []
    real: list[Any] = []
    for width in np.unique(padded).tolist():
        members = np.flatnonzero((padded == width) & (counts > 0))[:, None]
        if not len(members):
            continue
        across = np.arange(counts[members].max())
        queries.append(by_passage[query_starts[members] + np.minimum(across, counts[members] - 1)])
        reach = sight[[0, 2]][:, queries[-1]].max((0, 1))
        blocks.append(Block(len(members), len(across), width, _bands(reach, granule)))
        real.append(across < counts[members])
        keys.append(key_starts[members] + np.minimum(np.arange(width), lengths[members] - 1))
    query_rows, key_rows, is_real = (
        np.concatenate([block.ravel() for block in part]) for part in (queries, keys, real)
    )
    places = np.empty(len(owners), np.int64)
    places[query_rows[is_real]] = np.flatnonzero(is_real)
    return Plan(blocks, query_rows, key_rows, places, sight[:, query_rows])
