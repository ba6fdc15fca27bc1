"""Finds bland replies: nine in ten of their token trigrams are common in the whole corpus."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, flags

_BITS = 25
"""Trigrams are counted by a hash of this width, so memory does not grow with the corpus."""


def common_trigrams(parts: Iterable[pa.RecordBatch], above: int) -> bytes:
    counts = np.zeros(1 << _BITS, np.int64)
    for part in parts:
        np.add.at(counts, _trigrams(part["turns"].flatten().field("tokens"))[0], 1)
    return np.packbits(counts > above).tobytes()


def without_bland_replies(dialogs: pa.RecordBatch, common: bytes) -> pa.RecordBatch:
    """They stay as context. A reply too short to have a trigram is kept."""
    turns = dialogs["turns"].flatten()
    tokens, speakers, is_reply, acts = turns.flatten()
    hashes, owners = _trigrams(tokens)
    is_common = np.unpackbits(np.frombuffer(common, np.uint8))[hashes]
    total, usual = (np.bincount(owners, weights, len(turns)) for weights in (None, is_common))
    is_reply = flags(is_reply) & ~((total > 0) & (usual >= 0.9 * total))
    of_turn = pc.list_parent_indices(dialogs["turns"]).to_numpy()
    is_labeled = is_reply & (pc.list_value_length(acts).to_numpy() > 0)
    turns = pa.StructArray.from_arrays([tokens, speakers, is_reply, acts], fields=list(turns.type))
    starts = np.searchsorted(of_turn, np.arange(len(dialogs) + 1)).astype(np.int32)
    changed = {"turns": pa.ListArray.from_arrays(starts, turns)} | {
        name: np.bincount(of_turn[counted], minlength=len(dialogs)).astype(np.uint16)
        for name, counted in (("replies", is_reply), ("labeled_replies", is_labeled))
    }
    return pa.record_batch(
        {name: changed.get(name, dialogs[name]) for name in dialogs.schema.names}
    )


def _trigrams(tokens: pa.ListArray) -> tuple[Array, Array]:
    """Each trigram's hash, and its turn."""
    ids, turn = (
        tokens.flatten().to_numpy().astype(np.uint64),
        pc.list_parent_indices(tokens).to_numpy(),
    )
    whole = turn[2:] == turn[:-2]
    keys = (ids[:-2] << np.uint64(42) | ids[1:-1] << np.uint64(21) | ids[2:])[whole]
    hashes = keys * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _BITS)
    return hashes.astype(np.int64), turn[2:][whole]
