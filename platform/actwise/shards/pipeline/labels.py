"""Act names in parts and act indices in shards. The acts are known only once all files are read."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus import limits
from actwise.corpus.acts import Label
from actwise.corpus.block import Array, Block, distinct, flags, offsets
from actwise.corpus.turns import Turns
from actwise.errors import UserError


def find_labels(block: Block, turn_of_message: Array) -> tuple[list[Label], pa.ListArray]:
    """The block's distinct act names, and for each turn the numbers of those that it has."""
    messages = pc.list_parent_indices(block.messages["acts"]).to_numpy()
    names, name_codes = distinct(block.messages["acts"].flatten())
    corpora, corpus_codes = distinct(block.dialogs["mapping"])
    owners = block.owners[messages]
    kinds, codes = distinct(pa.array(name_codes * len(corpora) + corpus_codes[owners]))
    if len(kinds) > limits.ACTS:
        raise UserError(
            f"{block.place(owners[-1])}: there are over {limits.ACTS:,} different acts, which is "
            "the limit. Name the right column with --columns.acts."
        )
    first_owners = np.zeros(len(kinds), np.int64)
    first_owners[codes[::-1]] = owners[::-1]
    labels = [
        Label(
            names[kind // len(corpora)] or "", corpora[kind % len(corpora)], count, block.place(at)
        )
        for kind, count, at in zip(kinds, np.bincount(codes).tolist(), first_owners.tolist())
    ]
    return labels, _by_turn(turn_of_message[messages], codes, turn_of_message.max(initial=-1) + 1)


def with_acts(part: pa.RecordBatch, meanings: Sequence[Sequence[int]]) -> pa.RecordBatch:
    """The part with each label's number replaced by the acts that it means."""
    if not meanings:
        return part
    return _relabeled(part, meant_acts(part["turns"].flatten().field("acts"), meanings))


def meant_acts(labels: pa.ListArray, meanings: Sequence[Sequence[int]]) -> pa.ListArray:
    meant = pa.array(meanings, pa.list_(pa.int64())).take(labels.flatten())
    of_turn = pc.list_parent_indices(labels).take(pc.list_parent_indices(meant)).to_numpy()
    return _by_turn(of_turn, meant.flatten().to_numpy(), len(labels))


def without_model_labels(part: pa.RecordBatch, is_held_out: Array) -> pa.RecordBatch:
    """A held-out dialog keeps only people's labels, since scores take its labels for the truth."""
    marked = part["model_labeled"]
    dialogs = pc.list_parent_indices(marked).to_numpy()
    if not (is_removed := is_held_out[dialogs]).any():
        return part
    turns = part["turns"].offsets.to_numpy()[dialogs] + marked.flatten().to_numpy()
    acts = part["turns"].flatten().field("acts")
    of_turn = pc.list_parent_indices(acts).to_numpy()
    is_kept = ~np.isin(of_turn, turns[is_removed])
    part = _relabeled(
        part, _by_turn(of_turn[is_kept], acts.flatten().to_numpy()[is_kept], len(acts))
    )
    marked = _by_turn(dialogs[~is_removed], marked.flatten().to_numpy()[~is_removed], len(part))
    return part.set_column(part.schema.get_field_index("model_labeled"), "model_labeled", marked)


def model_labeled_turns(block: Block, turns: Turns) -> tuple[Array, pa.ListArray]:
    """Whether each turn has a model's acts, and for each dialog the numbers of those turns."""
    is_marked = np.zeros(len(turns.owners), bool)
    is_marked[turns.of_message[flags(block.messages["acts_by_model"])]] = True
    dialogs = turns.owners[is_marked]
    numbers = np.flatnonzero(is_marked) - offsets(turns.sizes)[dialogs]
    return is_marked, _by_turn(dialogs, numbers, len(turns.sizes))


def _relabeled(part: pa.RecordBatch, acts: pa.ListArray) -> pa.RecordBatch:
    turns = part["turns"].flatten()
    tokens, speakers, is_reply, _ = turns.flatten()
    turns = pa.StructArray.from_arrays([tokens, speakers, is_reply, acts], fields=list(turns.type))
    is_labeled = flags(is_reply) & (pc.list_value_length(acts).to_numpy() > 0)
    dialogs = pc.list_parent_indices(part["turns"]).to_numpy()[is_labeled]
    changed = {
        "turns": pa.ListArray.from_arrays(part["turns"].offsets, turns),
        "labeled_replies": np.bincount(dialogs, minlength=len(part)).astype(np.uint16),
    }
    return pa.record_batch({name: changed.get(name, part[name]) for name in part.schema.names})


def _by_turn(turns: Array, values: Array, turn_count: int) -> pa.ListArray:
    """Each turn's distinct values in order."""
    pairs = np.sort(turns.astype(np.int64) << 16 | values, kind="stable")
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    sizes = np.bincount(pairs >> 16, minlength=turn_count)
    return pa.ListArray.from_arrays(offsets(sizes), pairs.astype(np.uint16))
