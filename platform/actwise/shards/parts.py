"""The first pass: pieces of input become parts, which hold every dialog tokenised and hashed."""

from __future__ import annotations

import dataclasses
import functools
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus import cleaning, filters, limits, turns
from actwise.corpus.acts import Taxonomy
from actwise.corpus.block import Array, Block, flags, hash_all, hashes, joined, offsets
from actwise.corpus.dialog import Faults
from actwise.corpus.records import Piece
from actwise.corpus.tables import TablePiece
from actwise.shards.encoder import Encoder
from actwise.shards.format import to_bytes
from actwise.shards.options import IngestOptions
from actwise.shards.selection import REASONS
from actwise.shards.tokenizer import read_tokenizer
from actwise.storage import Location

_LOWER = bytes.maketrans(string.ascii_uppercase.encode(), string.ascii_lowercase.encode())
_SPACE = string.whitespace.encode()


@dataclass(frozen=True)
class Tokenise:
    """A job. It writes parts named after itself, and returns their names and its counts."""

    pieces: Sequence[Piece | TablePiece]
    options: IngestOptions
    taxonomy: Taxonomy | None
    """None for a source to exclude, whose labels do not matter."""
    tokenizer: Location

    def __call__(self, target: Location) -> dict[str, Any]:
        faults, counts = Faults(self.options.allow_errors), Counter[str]()
        blocks = (block for piece in self.pieces for block in piece.blocks(self.options, faults))
        parts: list[str] = []
        for block in joined(blocks):
            parts.append(f"{len(parts)}.arrow")
            (target / parts[-1]).write(to_bytes(self._part(block, faults, counts)))
        return {"parts": parts, "faults": faults.found, "messages": counts}

    def _part(self, block: Block, faults: Faults, counts: Counter[str]) -> pa.RecordBatch:
        counts["read"] += len(block.messages)
        block, spoken, tokens = self._turns(block, counts)
        counts["merged"] += len(block.messages) - len(spoken.owners)
        if self.options.reply_filters or self.options.block:
            fit = ~filters.unfit_replies(spoken, self.options)
            spoken = dataclasses.replace(spoken, is_reply=spoken.is_reply & fit)
        acts = (
            self.taxonomy.label(block, spoken)
            if self.taxonomy
            else pa.repeat(pa.scalar([], pa.list_(pa.uint16())), len(tokens))
        )
        is_labeled = pc.list_value_length(acts).to_numpy() > 0
        reasons = np.zeros(len(spoken.sizes), np.uint8)
        for reason, rejected in cleaning.rejections(spoken, self.options):
            reasons[rejected & (reasons == 0)] = REASONS.index(reason)
        for dialog in np.flatnonzero(spoken.sizes > limits.TURNS).tolist():
            faults.add(f"{block.place(dialog)}: it is over the limit of {limits.TURNS:,} turns")
            reasons[dialog] = REASONS.index("malformed")
        schema = _encoder(self.tokenizer).schema
        turn = pa.StructArray.from_arrays(
            [tokens, spoken.speaker, spoken.is_reply, acts],
            fields=list(schema.field("turns").type.value_type),
        )
        transcripts = turns.transcripts(spoken)
        # Copies of a corpus differ in letter case and spacing, and must still be kept apart.
        keys = hash_all(text.translate(_LOWER, _SPACE) for text in transcripts)
        return pa.record_batch(
            {
                "key": keys,
                "split": block.dialogs["split"],
                "replies": spoken.count(spoken.is_reply).astype(np.uint16),
                "labeled_replies": spoken.count(spoken.is_reply & is_labeled).astype(np.uint16),
                "turns": pa.ListArray.from_arrays(offsets(spoken.sizes), turn),
                "notes": self._notes(block, spoken),
                "exact": hash_all(transcripts),
                "group": _groups(block.dialogs["thread"], keys),
                "reason": reasons,
                "file": block.dialogs["file"].dictionary_encode(),
                "line": block.dialogs["line"],
            }
        )

    def _notes(self, block: Block, spoken: turns.Turns) -> pa.ListArray:
        encoder, column = _encoder(self.tokenizer), block.messages["notes"]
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

    def _turns(self, block: Block, counts: Counter[str]) -> tuple[Block, turns.Turns, pa.ListArray]:
        assistants = turns.assistant_names(self.options.assistant)
        block, left_out = turns.speech(block, assistants)
        counts.update(left_out)
        if self.options.mask_contacts:
            block = cleaning.mask_contacts(block)
        while True:
            spoken = turns.merge(block, assistants)
            tokens = _encoder(self.tokenizer).encode(spoken.text)
            # Some text, such as a zero-width space, gives no token. Its neighbours may then merge.
            has_tokens = pc.list_value_length(tokens).to_numpy()[spoken.of_message] > 0
            if has_tokens.all():
                return block, spoken, tokens
            counts["empty"] += int((~has_tokens).sum())
            block = block.keeping(has_tokens)


def _groups(threads: pa.Array, keys: Array) -> Array:
    if threads.null_count == len(threads):
        return keys
    return np.where(flags(threads.is_null()), keys, hashes(threads.fill_null("")))


@functools.lru_cache(maxsize=1)
def _encoder(tokenizer: Location) -> Encoder:
    """A worker keeps its known words from job to job. The path is unique to the tokenizer."""
    return Encoder(read_tokenizer(tokenizer))
