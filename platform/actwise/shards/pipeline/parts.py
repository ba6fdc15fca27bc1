"""The first pass: the input's partitions become parts, with every dialog tokenised and hashed."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus import limits, states, turns
from actwise.corpus.acts import Label, Taxonomy
from actwise.corpus.block import Array, Block, bytes_of, distinct, flags, hashes, joined, offsets
from actwise.corpus.log import ReadLog
from actwise.corpus.records import Partition
from actwise.corpus.tables.partitions import TablePartition
from actwise.corpus.text import cleaning, filters
from actwise.corpus.text.orthography import Dialog
from actwise.shards.coverage import accented_letters
from actwise.shards.format import to_bytes
from actwise.shards.options import IngestOptions
from actwise.shards.pipeline.encoder import Encoder
from actwise.shards.pipeline.keys import dialog_keys
from actwise.shards.pipeline.labels import find_labels, model_labeled_turns
from actwise.shards.pipeline.selection import REASONS
from actwise.shards.tokenizer import read_tokenizer
from actwise.storage import Location

_SAMPLED_TURNS, _SAMPLED_LETTERS = 40, 2000


@dataclass(frozen=True)
class Tokenise:
    """A job. It writes parts, and returns its log and each part's labels by the part's name."""

    partitions: Sequence[Partition | TablePartition]
    options: IngestOptions
    tokenizer: Location
    sampled_dialogs: int = 0
    """The result also has the text of so many of the first."""

    def __call__(self, target: Location) -> dict[str, Any]:
        log = ReadLog(self.options.allow_errors)
        blocks = (
            block for partition in self.partitions for block in partition.blocks(self.options, log)
        )
        parts: dict[str, list[Label]] = {}
        sample: list[Dialog] = []
        for block in joined(blocks):
            name = f"{len(parts)}.arrow"
            part, labels, spoken = self._part(block, log)
            sample = sample if parts else _texts(spoken, self.sampled_dialogs)
            parts[name] = labels
            (target / name).write(to_bytes(part))
        return {"parts": parts, "log": log.to_json(), "sample": sample}

    def _part(self, block: Block, log: ReadLog) -> tuple[pa.RecordBatch, list[Label], turns.Turns]:
        prompts = pc.dictionary_encode(self._system_prompts(block))
        system = encoder_of(self.tokenizer).encode(prompts.dictionary).take(prompts.indices)
        block, spoken, is_too_long = within_limits(turns.speech(block, self.options, log), log)
        block, spoken, tokens = self._encode(block, spoken, log)
        log.messages["merged"] += len(block.messages) - len(spoken.owners)
        self._log_tokens(block, spoken, tokens, log)
        if self.options.reply_filters or self.options.block:
            fit = ~filters.unfit_replies(spoken, self.options)
            spoken = dataclasses.replace(spoken, is_reply=spoken.is_reply & fit)
        labels, acts = find_labels(block, spoken.of_message)
        is_labeled = self._is_labeled(labels, acts)
        is_model_labeled, model_labeled = model_labeled_turns(block, spoken)
        reasons = np.zeros(len(spoken.sizes), np.uint8)
        for reason, rejected in cleaning.rejections(spoken, self.options):
            reasons[rejected & (reasons == 0)] = REASONS.index(reason)
        reasons[is_too_long] = REASONS.index("malformed")
        schema = encoder_of(self.tokenizer).schema
        turn = pa.StructArray.from_arrays(
            [tokens, spoken.speaker, spoken.is_reply, acts],
            fields=list(schema.field("turns").type.value_type),
        )
        keys, exact = dialog_keys(spoken)
        if self.options.system_and_tools:  # Under another prompt, a dialog is no copy.
            exact = exact ^ hashes(prompts.dictionary_decode())
        part = pa.record_batch(
            {
                "key": keys,
                "split": block.dialogs["split"],
                "replies": spoken.count(spoken.is_reply).astype(np.uint16),
                "labeled_replies": spoken.count(spoken.is_reply & is_labeled).astype(np.uint16),
                "turns": pa.ListArray.from_arrays(offsets(spoken.sizes), turn),
                "notes": self._notes(block, spoken),
                "frames": self._frames(block, spoken, log),
                "model_labeled": model_labeled,
                "system": system,
                "true_labels": spoken.count(is_labeled & ~is_model_labeled).astype(np.uint16),
                "exact": exact,
                "group": _groups(block.dialogs["thread"], keys),
                "reason": reasons,
                "file": block.dialogs["file"].dictionary_encode(),
                "line": block.dialogs["line"],
            }
        )
        return part, labels, spoken

    def _system_prompts(self, block: Block) -> pa.Array:
        if not self.options.system_and_tools:
            return pa.repeat("", len(block.sizes))
        texts = turns.system_prompts(block, self.options)
        texts = pc.utf8_slice_codeunits(texts, 0, limits.TURN_BYTES // 4)
        return cleaning.masked(texts) if self.options.mask_contacts else texts

    def _is_labeled(self, labels: list[Label], acts: pa.ListArray) -> Array:
        """For choosing among copies and for holding out. Shards count by the final acts."""
        taxonomy = _default_taxonomy()
        has_meaning = [taxonomy.indices(label.name, label.corpus) != [] for label in labels]
        turn = pc.list_parent_indices(acts).to_numpy()
        is_meant = np.array(has_meaning, bool)[acts.flatten().to_numpy()]
        return np.bincount(turn[is_meant], minlength=len(acts)) > 0

    def _log_tokens(
        self, block: Block, spoken: turns.Turns, tokens: pa.ListArray, log: ReadLog
    ) -> None:
        names, file_of_dialog = distinct(block.dialogs["file"])
        file_of_turn, ends = file_of_dialog[spoken.owners], tokens.offsets.to_numpy()[1:]
        lengths = pc.list_value_length(tokens).to_numpy()
        totals = np.bincount(file_of_turn, lengths, len(names)).astype(np.int64)
        unknown = np.zeros_like(totals)
        if (unknown_id := encoder_of(self.tokenizer).unknown_id) is not None:
            positions = np.flatnonzero(tokens.values.to_numpy() == unknown_id)
            turn = np.searchsorted(ends, positions, side="right")
            unknown = np.bincount(file_of_turn[turn], minlength=len(names))
        content, edges = bytes_of(spoken.text)
        turn = np.searchsorted(edges, accented_letters(content), side="right") - 1
        accented = np.bincount(file_of_turn[turn], minlength=len(names))
        for name, *counts in zip(names, totals.tolist(), unknown.tolist(), accented.tolist()):
            log.file(name).count(**dict(zip(("tokens", "unknown", "accented"), counts)))

    def _notes(self, block: Block, spoken: turns.Turns) -> pa.ListArray:
        encoder, column = encoder_of(self.tokenizer), block.messages["notes"]
        kinds, texts = column.flatten().flatten()
        tokens = encoder.encode(cleaning.masked(texts) if self.options.mask_contacts else texts)
        turn = spoken.of_message[pc.list_parent_indices(column).to_numpy()]
        dialog = spoken.owners[turn]
        notes = pa.StructArray.from_arrays(
            [(turn - offsets(spoken.sizes)[dialog]).astype(np.uint16), kinds, tokens],
            fields=list(encoder.schema.field("notes").type.value_type),
        )
        return pa.ListArray.from_arrays(
            offsets(np.bincount(dialog, minlength=len(spoken.sizes))), notes
        )

    def _frames(self, block: Block, spoken: turns.Turns, log: ReadLog) -> pa.ListArray:
        frames = dict(states.frames(block, spoken, self.options.mask_contacts, log))
        turn = np.fromiter(frames, np.int64)
        dialog = spoken.owners[turn]
        numbers = (turn - offsets(spoken.sizes)[dialog]).astype(np.uint16)
        values = pa.StructArray.from_arrays(
            [numbers, pa.array(frames.values(), pa.string())],
            fields=list(encoder_of(self.tokenizer).schema.field("frames").type.value_type),
        )
        sizes = np.bincount(dialog, minlength=len(spoken.sizes))
        return pa.ListArray.from_arrays(offsets(sizes), values)

    def _encode(
        self, block: Block, spoken: turns.Turns, log: ReadLog
    ) -> tuple[Block, turns.Turns, pa.ListArray]:
        while True:
            tokens = encoder_of(self.tokenizer).encode(spoken.text)
            # Some text, such as a zero-width space, gives no token. Its neighbours may then merge.
            has_tokens = pc.list_value_length(tokens).to_numpy()[spoken.of_message] > 0
            if has_tokens.all():
                return block, spoken, tokens
            log.messages["empty"] += int((~has_tokens).sum())
            block = block.keeping(has_tokens)
            spoken = turns.merge(block)


def _texts(spoken: turns.Turns, dialogs: int) -> list[Dialog]:
    edges = offsets(spoken.sizes[:dialogs]).tolist()
    texts = pc.utf8_slice_codeunits(spoken.text[: edges[-1]], 0, _SAMPLED_LETTERS).to_pylist()
    said = list(zip(spoken.is_reply[: edges[-1]].tolist(), texts))
    return [said[start:end][:_SAMPLED_TURNS] for start, end in itertools.pairwise(edges)]


def within_limits(block: Block, log: ReadLog) -> tuple[Block, turns.Turns, Array]:
    """The block and its turns, with the dialogs that are too long emptied, and which those are."""
    spoken = turns.merge(block)
    if (is_too_long := _past_limits(block, spoken, log)).any():
        block = block.keeping(~is_too_long[block.owners])
        spoken = turns.merge(block)
    return block, spoken, is_too_long


def _past_limits(block: Block, spoken: turns.Turns, log: ReadLog) -> Array:
    """Which dialogs are too long to store or to tokenise. Each counts as malformed."""
    is_long = pc.binary_length(spoken.text).to_numpy() > limits.TURN_BYTES
    notes = block.messages["notes"]
    is_long_note = pc.binary_length(notes.flatten().field("text")).to_numpy() > limits.TURN_BYTES
    is_long[spoken.of_message[pc.list_parent_indices(notes).to_numpy()[is_long_note]]] = True
    has_many_turns = spoken.sizes > limits.TURNS
    is_past: Array = has_many_turns | (spoken.count(is_long) > 0)
    for dialog in np.flatnonzero(is_past).tolist():
        limit = f"{limits.TURN_BYTES // limits.MIB} MiB for one turn"
        limit = f"{limits.TURNS:,} turns" if has_many_turns[dialog] else limit
        log.faults.add(f"{block.place(dialog)}: it is over the limit of {limit}")
    return is_past


def _groups(threads: pa.Array, keys: Array) -> Array:
    if threads.null_count == len(threads):
        return keys
    return np.where(flags(threads.is_null()), keys, hashes(threads.fill_null("")))


_default_taxonomy = functools.cache(Taxonomy.load)


@functools.lru_cache(maxsize=1)
def encoder_of(tokenizer: Location) -> Encoder:
    """A worker keeps its known words from job to job. The path is unique to the tokenizer."""
    return Encoder(read_tokenizer(tokenizer))
