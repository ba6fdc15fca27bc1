"""The hashes of dialogs' text by which copies are found."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, bytes_of, hash_all, offsets
from actwise.corpus.turns import Turns

_DIALOGS_PER_SCAN = 256  # So many stay in the CPU's cache.


def dialog_keys(turns: Turns) -> tuple[Array, Array]:
    """Each dialog's hash without white space and ASCII letter case, and that of its exact text.

    Copies of a corpus differ in case and spacing, and must still be kept apart.
    """
    transcripts = pc.binary_join(pa.ListArray.from_arrays(offsets(turns.sizes), turns.text), "\x1f")
    loose = hash_all(_without_white_space(pc.ascii_lower(transcripts)))
    return loose, hash_all(_slices(*bytes_of(transcripts)))


def _without_white_space(texts: pa.Array) -> Iterator[memoryview]:
    for first in range(0, len(texts), _DIALOGS_PER_SCAN):
        content, edges = bytes_of(texts.slice(first, _DIALOGS_PER_SCAN))
        is_control_space = (content >= ord("\t")) & (content <= ord("\r"))
        kept = np.flatnonzero((content != ord(" ")) & ~is_control_space)
        yield from _slices(content.take(kept), np.searchsorted(kept, edges))


def _slices(content: Array, edges: Array) -> Iterator[memoryview]:
    view = content.data
    return (view[start:end] for start, end in itertools.pairwise(edges.tolist()))
