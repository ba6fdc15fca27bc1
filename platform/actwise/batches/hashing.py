"""Randomness as pure functions, so that any worker can recompute any draw."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_FEISTEL_ROUNDS = 6


def mix(values: ArrayLike, *keys: int) -> NDArray[np.uint64]:
    """A keyed 64-bit hash of each value: SplitMix64's finaliser, once for each key."""
    bits = np.array(values, np.uint64, ndmin=1)
    for key in keys:
        bits = bits + np.uint64((key + 1) * 0x9E3779B97F4A7C15 % 2**64)
        bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> 31
    return bits


def uniform(values: ArrayLike, *keys: int) -> NDArray[np.float64]:
    """A keyed draw from [0, 1) for each value."""
    return (mix(values, *keys) >> np.uint64(11)) / 2.0**53


def shuffled(positions: ArrayLike, size: int, *keys: int) -> NDArray[np.int64]:
    """What a keyed permutation of `range(size)` holds at `positions`, without storing it."""
    key = int(mix(0, *keys)[0])
    half = max(1, ((size - 1).bit_length() + 1) // 2)
    low = np.uint64((1 << half) - 1)
    values = np.array(positions, np.uint64)
    pending = np.ones(len(values), bool)
    while pending.any():  # The cipher permutes up to 4 x size values: repeat until in range.
        left: NDArray[Any]
        right: NDArray[Any]
        left, right = values[pending] >> half, values[pending] & low
        for at in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ (mix(right, key + at) & low)
        values[pending] = (left << half) | right
        pending = values >= size
    return values.astype(np.int64)
