"""Packs sequences into one flat list of tokens, with their attention masks as index ranges."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from actwise.shards.turn import Ints

SLOT = -1
"""The token id of a head slot: a learned vector with no position, role or turn."""

_MULTIPLES_PER_BAND = 5


class Segment(NamedTuple):
    """Consecutive tokens. Each attends to its own segment, and to a prefix of its sequence."""

    tokens: Ints
    role: int = 0
    turn: int = 0
    prefix_length: int = 0
    causal: bool = False
    """Whether a token attends to its own segment only up to itself."""
    lookback: int = 0
    """How many tokens just before the segment it also attends to."""
    first_position: int = 0
    is_shared: bool = False
    """For a first segment: whether sequences that open with the same tokens use one copy."""
    output: str | None = None
    """The name under which the backbone returns these tokens' final states, if it does."""


TokenSequence = list[Segment]
"""No token attends beyond its own sequence."""


class AttentionBlock(NamedTuple):
    """Sequences that attention handles as one padded batch."""

    sequences: int
    queries: int
    keys: int
    bands: list[tuple[slice, int]]
    """Runs of queries, each with how many leading keys it needs. The rest are never computed."""


@dataclass
class BlockMask[Array]:
    """How one layer's tokens are gathered into padded blocks. Only attention uses padding."""

    blocks: list[AttentionBlock]
    queries: Array
    """For each padded query, its index among the layer's queries."""
    keys: Array
    """For each padded key, its token's index."""
    padded_indices: Array
    """For each query, its index among the padded ones."""
    ranges: Array
    """[5, padded queries]: the prefix's length, the own range's start and end, turn, position."""


@dataclass
class Pack[Array]:
    """It holds NumPy arrays while it is built, and tensors once it is on the device."""

    tokens: Array
    positions: Array
    roles: Array
    turns: Array
    output_indices: Array
    """The tokens whose final states are wanted, grouped by name."""
    output_counts: dict[str, int]
    key_ranges: Array
    """[tokens, 6]: the start and end of each of three runs of tokens that a token attends to."""
    inner: BlockMask[Array]
    """The same mask in padded blocks."""
    last: BlockMask[Array]
    """The last layer's queries are the output tokens alone."""
    attended_pairs: tuple[int, int]
    """Visible (query, key) pairs in an inner layer and in the last."""
    max_position: int


def pack(
    sequences: Sequence[TokenSequence], output_names: Sequence[str], multiple: int
) -> Pack[Ints]:
    """`multiple` is the step of padded lengths: a larger one gives fewer and fuller blocks."""
    codes = {name: code for code, name in enumerate([*output_names, None])}
    segments = [segment for sequence in sequences for segment in sequence]
    table = np.array([(len(s.tokens), *s[1:-1], codes[s.output]) for s in segments], np.int64)
    sizes = table[:, 0]
    size, role, turn, prefix_length, causal, lookback, first_position, _, output = np.repeat(
        table.T, sizes, 1
    )
    in_segment = _arange_within(sizes)
    lengths = np.array([length(sequence) for sequence in sequences])
    in_sequence = _arange_within(lengths)
    own_start = in_sequence - in_segment
    own_end = np.where(causal, in_sequence + 1, own_start + size)
    positions = first_position + in_segment
    ranges = np.stack([prefix_length, own_start - lookback, own_end, turn, positions])
    attended = prefix_length + np.maximum(own_end - np.maximum(ranges[1], prefix_length), 0)

    counts = np.bincount(output, minlength=len(codes))[:-1]
    output_indices = np.argsort(output, kind="stable")[: counts.sum()]
    owners = np.repeat(np.arange(len(sequences)), lengths)
    is_kept, kept_index = _without_shared_copies(sequences, lengths)
    starts = np.cumsum(lengths) - lengths
    borrows = ~is_kept[starts]
    borrowed = borrows * [len(sequence[0].tokens) for sequence in sequences]
    key_ranges = _key_ranges(ranges[:3], starts[owners], borrowed[owners], kept_index)
    inner = _block_mask(lengths, owners[is_kept], ranges[:, is_kept], multiple, borrows)
    last = _block_mask(lengths, owners[output_indices], ranges[:, output_indices], multiple)
    inner.keys, last.keys = kept_index[inner.keys], kept_index[last.keys]
    return Pack(
        tokens=np.concatenate([segment.tokens for segment in segments], dtype=np.int64)[is_kept],
        positions=positions[is_kept],
        roles=role[is_kept],
        turns=turn[is_kept],
        output_indices=kept_index[output_indices],
        output_counts=dict(zip(output_names, counts.tolist())),
        key_ranges=key_ranges[is_kept],
        inner=inner,
        last=last,
        attended_pairs=(int(attended[is_kept].sum()), int(attended[output_indices].sum())),
        max_position=int(positions.max()),
    )


def _key_ranges(ranges: Ints, starts: Ints, borrowed: Ints, kept_index: Ints) -> Ints:
    """A prefix's borrowed opening, the rest of the prefix, and the token's own range."""
    prefix, own_start, own_end = ranges
    opening = kept_index[starts]
    offset = kept_index[np.minimum(starts + borrowed, len(starts) - 1)] - borrowed
    runs = [opening, opening + np.minimum(prefix, borrowed)]
    runs += [offset + borrowed, offset + prefix, offset + own_start, offset + own_end]
    return np.stack(runs, 1, dtype=np.int32).clip(min=0)


def _without_shared_copies(sequences: Sequence[TokenSequence], lengths: Ints) -> tuple[Any, Ints]:
    """Which tokens are computed, and for each token the index among those of the one it is."""
    original = np.arange(lengths.sum())
    first_starts: dict[bytes, int] = {}
    for (opening, *_), start in zip(sequences, (np.cumsum(lengths) - lengths).tolist()):
        if opening.is_shared:
            first = first_starts.setdefault(opening.tokens.tobytes(), start)
            original[start : start + len(opening.tokens)] += first - start
    is_kept = original == np.arange(len(original))
    return is_kept, (np.cumsum(is_kept) - 1)[original]


def length(sequence: TokenSequence) -> int:
    return sum(len(segment.tokens) for segment in sequence)


def as_causal(segments: Iterable[Segment], output: str | None = None) -> TokenSequence:
    """The segments as one causal text, with positions that run through."""
    sequence: TokenSequence = []
    rows = 0
    for segment in segments:
        sequence.append(
            segment._replace(prefix_length=rows, causal=True, first_position=rows, output=output)
        )
        rows += len(segment.tokens)
    return sequence


def cross_block_mask(queries: Ints, keys: Ints, causal: bool, multiple: int) -> BlockMask[Ints]:
    """For cross-attention: each sequence's queries attend to all its keys, or causally."""
    owners = np.repeat(np.arange(len(queries)), queries)
    ranges = np.zeros((5, len(owners)), np.int64)
    ranges[0] = np.minimum(_arange_within(queries) + 1, keys[owners]) if causal else keys[owners]
    return _block_mask(keys, owners, ranges, multiple)


def bin_pack[T](items: Iterable[T], size_of: Callable[[T], int], budget: int) -> list[list[T]]:
    """Cut items into micro-batches of at most `budget` tokens, with like sizes together.

    An item over the budget gets a micro-batch to itself.
    """
    sized = sorted(((size_of(item), item) for item in items), key=lambda pair: -pair[0])
    groups: list[list[T]] = []
    free: list[int] = []
    for size, item in sized:
        at = next((at for at, left in enumerate(free) if size <= left), len(free))
        if at == len(free):
            groups.append([])
            free.append(budget)
        groups[at].append(item)
        free[at] -= size
    return groups


def _arange_within(sizes: Ints) -> Ints:
    """0, 1, 2, … within each of consecutive runs."""
    within: Ints = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return within


def _bands(reach: Ints, multiple: int) -> list[tuple[slice, int]]:
    """Cut queries wherever later ones reach further, as they do when turns see only the past."""
    step = _MULTIPLES_PER_BAND * multiple
    bands: list[tuple[slice, int]] = []
    for first in range(0, len(reach), step):
        keys = -(-int(reach[first : first + step].max()) // multiple) * multiple
        if bands and keys <= bands[-1][1] + multiple:
            merged, most = bands.pop()
            bands.append((slice(merged.start, first + step), max(keys, most)))
        else:
            bands.append((slice(first, first + step), keys))
    return bands


def _block_mask(
    lengths: Ints, owners: Ints, ranges: Ints, multiple: int, borrows: Any = False
) -> BlockMask[Ints]:
    """`owners` names each query's sequence. Padding repeats a real token, and is masked.

    A sequence that `borrows` its opening has fewer queries, so it gets a block of its own kind.
    """
    key_starts = np.cumsum(lengths) - lengths
    by_sequence = np.argsort(owners, kind="stable")
    counts = np.bincount(owners, minlength=len(lengths))
    query_starts = np.cumsum(counts) - counts
    padded = -(-lengths // multiple) * multiple
    blocks, queries, keys = [], [], []
    real: list[Any] = []
    kinds = 2 * padded + borrows
    for kind in np.unique(kinds).tolist():
        width, members = kind // 2, np.flatnonzero((kinds == kind) & (counts > 0))[:, None]
        if not len(members):
            continue
        across = np.arange(counts[members].max())
        queries.append(by_sequence[query_starts[members] + np.minimum(across, counts[members] - 1)])
        reach = ranges[[0, 2]][:, queries[-1]].max((0, 1))
        blocks.append(AttentionBlock(len(members), len(across), width, _bands(reach, multiple)))
        real.append(across < counts[members])
        keys.append(key_starts[members] + np.minimum(np.arange(width), lengths[members] - 1))
    query_rows, key_rows, is_real = (
        np.concatenate([block.ravel() for block in part]) for part in (queries, keys, real)
    )
    padded_indices = np.empty(len(owners), np.int64)
    padded_indices[query_rows[is_real]] = np.flatnonzero(is_real)
    return BlockMask(blocks, query_rows, key_rows, padded_indices, ranges[:, query_rows])
