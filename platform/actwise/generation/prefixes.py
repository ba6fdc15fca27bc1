"""Keeps the keys and values of prompts, so that a longer prompt computes only what it adds."""

import hashlib
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from actwise.batches.packing import TokenSequence, length


class PrefixCache:
    """For one stack whose weights do not change. The least recently used segments go first."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self._tokens = capacity, 0
        """In tokens."""
        self._segments: OrderedDict[Hashable, Tensor] = OrderedDict()
        """[layers, tokens, 2 x width], by a hash of the segment and of all before it."""

    def known(self, sequence: TokenSequence) -> list[Tensor]:
        """Those of the sequence's first segments."""
        found = []
        for key in _keys(sequence):
            if key not in self._segments:
                break
            self._segments.move_to_end(key)
            found.append(self._segments[key])
        return found

    def keep(self, sequences: Sequence[TokenSequence], layers: Sequence[Tensor]) -> None:
        """`layers` hold the keys and values of all the sequences' rows."""
        whole = torch.stack(list(layers)).split([length(sequence) for sequence in sequences], dim=1)
        for sequence, rows in zip(sequences, whole):
            parts = rows.split([len(segment.tokens) for segment in sequence], dim=1)
            for key, part in zip(_keys(sequence), parts):
                if key not in self._segments:
                    self._segments[key] = part.clone()
                    self._tokens += part.shape[1]
        while self._tokens > self.capacity:
            self._tokens -= self._segments.popitem(last=False)[1].shape[1]


def _keys(sequence: TokenSequence) -> Iterator[Hashable]:
    """Up to the first segment that sees later ones, and never of the two that are still open."""
    digest, rows = hashlib.blake2b(digest_size=16), 0
    for segment in sequence[:-2]:
        if segment.prefix_length > rows:
            return
        digest.update(np.append(segment.tokens, [len(segment.tokens), *segment[1:-1]]).tobytes())
        rows += len(segment.tokens)
        yield digest.digest()
