"""Decides from hashes alone which dialogs are kept, and in which split."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, flags
from actwise.errors import UserError
from actwise.shards.format import SPLITS
from actwise.shards.options import IngestOptions

REASONS = (
    "kept",
    "malformed",
    "no_reply",
    "few_turns",
    "url",
    "long_turn",
    "repeated_word",
    "excluded",
    "also_held_out",
    "duplicate",
)
INDEX = ("key", "exact", "group", "split", "reason", "labeled_replies", "true_labels")
"""The columns of parts that `select` reads."""
_TRAIN, _VALID = SPLITS.index("train"), SPLITS.index("valid")
_MOST_HELD_OUT = 10_000


def select(index: dict[str, Array], excluded: Array, options: IngestOptions) -> tuple[Array, Array]:
    """Each dialog's split, and its index in REASONS."""
    keys, reasons = index["key"], index["reason"].copy()
    splits = index["split"].copy() if options.splits == "own" else np.zeros_like(index["split"])

    def drop(reason: str, dialogs: Array) -> None:
        reasons[dialogs & (reasons == 0)] = REASONS.index(reason)

    drop("excluded", (splits == _TRAIN) & _among(keys, excluded))
    if options.deduplicate:
        drop("also_held_out", (splits == _TRAIN) & _among(keys, keys[splits != _TRAIN]))
        drop("duplicate", _copies(index, splits, reasons == 0))
    if not (reasons == 0).any():
        counts = ", ".join(f"{count:,} {name}" for name, count in count_dropped(reasons).items())
        raise UserError(
            f"All {len(keys):,} dialogs were dropped ({counts}). A dialog needs two speakers and "
            "a reply; --assistant NAME says who replies."
        )
    if options.valid_share and not (splits[reasons == 0] == _VALID).any():
        candidates = np.flatnonzero((splits == _TRAIN) & (reasons == 0))
        groups = index["group"][candidates]
        is_labeled = index["true_labels"][candidates] > 0
        if (has_labeled_reply := is_labeled & (index["labeled_replies"][candidates] > 0)).any():
            is_labeled = has_labeled_reply
        held = _held_out(groups, options.valid_share)
        if not (held & is_labeled).any():  # With few labels, acts could not be scored otherwise.
            labeled = groups[is_labeled]
            held |= _among(groups, labeled[_held_out(labeled, options.valid_share)])
        splits[candidates[held]] = _VALID
    return splits, reasons


def count_dropped(reasons: Array) -> dict[str, int]:
    counts = np.bincount(reasons, minlength=len(REASONS)).tolist()
    return {name: count for name, count in zip(REASONS[1:], counts[1:]) if count}


def _among(keys: Array, others: Array) -> Array:
    return flags(pc.is_in(keys, pa.array(others, pa.uint64())))


def _copies(index: dict[str, Array], splits: Array, is_kept: Array) -> Array:
    """All but one of equal dialogs. Test comes before validation, then people's labels count."""
    ordered = np.sort(index["exact"][is_kept])
    repeated = np.flatnonzero(is_kept & _among(index["exact"], ordered[1:][np.diff(ordered) == 0]))
    exact = index["exact"][repeated]
    labels = [~index[count][repeated] for count in ("labeled_replies", "true_labels")]
    order = np.lexsort([*labels, ~splits[repeated], exact])
    is_copy = np.zeros(len(splits), bool)
    is_copy[repeated[order[1:][np.diff(exact[order]) == 0]]] = True
    return is_copy


def _held_out(groups: Array, share: float) -> Array:
    """The lowest hashes: at least one group, never all of them, and a bounded number of dialogs."""
    ordered = np.sort(groups)
    count = np.searchsorted(ordered, np.uint64(share * 2**64))
    last = ordered[np.clip(count, 1, _MOST_HELD_OUT) - 1] if len(groups) else 0
    is_held: Array = (groups <= last) & (groups < groups.max(initial=0))
    return is_held
