"""The first stage: partitions of the input become parts, with a row for each spoken message."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus import turns
from actwise.corpus.acts import Label
from actwise.corpus.block import Array, Block, flags, joined
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.provenance import NO_LABEL
from actwise.corpus.records import Partition
from actwise.corpus.speakers import USER
from actwise.corpus.tables.partitions import TablePartition
from actwise.shards.format import to_bytes
from actwise.shards.pipeline.keys import dialog_keys
from actwise.shards.pipeline.labels import find_labels, meant_acts
from actwise.shards.pipeline.parts import encoder_of, within_limits
from actwise.shards.pipeline.writing import read_part
from actwise.storage import Location
from actwise.tagging.utterances import Floats, Utterances


@dataclass(frozen=True)
class Encode:
    """A job. It writes parts, and returns its log and what each part holds."""

    partitions: Sequence[Partition | TablePartition]
    options: ReadOptions
    tokenizer: Location

    def __call__(self, target: Location) -> dict[str, Any]:
        log = ReadLog(self.options.allow_errors)
        blocks = (
            block for partition in self.partitions for block in partition.blocks(self.options, log)
        )
        parts: dict[str, Any] = {}
        for block in joined(blocks):
            name = f"{len(parts)}.arrow"
            messages, summary = self._encode(block, log)
            if len(messages):
                parts[name] = summary
                (target / name).write(to_bytes(messages))
        return {"parts": parts, "log": log.to_json()}

    def _encode(self, block: Block, log: ReadLog) -> tuple[pa.RecordBatch, dict[str, Any]]:
        block, spoken, _ = within_limits(turns.speech(block, self.options, log), log)
        given, dialogs = block.messages, block.owners
        peoples_acts = pc.if_else(given["acts_by_model"], None, given["acts"])
        labels, numbers = find_labels(block.with_columns(acts=peoples_acts), np.arange(len(given)))
        is_name = np.array([label.name.strip().lower() not in NO_LABEL for label in labels], bool)
        named = pc.list_parent_indices(numbers).to_numpy()[is_name[numbers.flatten().to_numpy()]]
        is_labeled = np.bincount(named, minlength=len(given)) > 0
        encoder = encoder_of(self.tokenizer)
        tokens = encoder.encode(given["text"])
        columns = {
            **{
                name: given[name] for name in ("file", "address", "side", "person", "text", "learn")
            },
            "state": pc.if_else(given["state_by_model"], None, given["state"]),
            "dialog": dialogs,
            "dialog_key": dialog_keys(spoken)[0][dialogs],
            "dialog_id": block.dialogs["id"].dictionary_encode().take(dialogs),
            "tokens": tokens,
            "labels": numbers,
            "is_labeled": is_labeled,
            "in_labeled_dialog": (in_labeled_dialog := np.isin(dialogs, dialogs[is_labeled])),
        }
        summary = {
            "labels": labels,
            "dialogs": int(np.count_nonzero(block.sizes)),
            "messages": len(given),
            "labeled": int(is_labeled.sum()),
            "in_labeled_dialogs": int(in_labeled_dialog.sum()),
            "tokens": len(tokens.values),
            "unknown_tokens": int((tokens.values.to_numpy() == encoder.unknown_id).sum()),
        }
        return pa.record_batch(columns), summary


@dataclass(frozen=True)
class Part:
    file: Location
    labels: list[Label]
    """The act names that the numbers in its `labels` column stand for."""
    counts: dict[str, int]

    def read(self, meanings: Sequence[Sequence[int]] | None = None) -> pa.RecordBatch:
        """With the `meanings` of its labels, it gains the column `acts`."""
        messages = read_part(self.file)
        if meanings is None:
            return messages
        return messages.append_column("acts", meant_acts(messages["labels"], meanings))


def as_utterances(messages: pa.RecordBatch) -> Utterances:
    return Utterances(
        tokens=messages["tokens"].flatten().to_numpy(),
        lengths=pc.list_value_length(messages["tokens"]).to_numpy().astype(np.int64),
        dialogs=np.cumsum(np.diff(messages["dialog"].to_numpy(), prepend=-1) != 0) - 1,
        speakers=messages["person"].to_numpy(),
        sides=(messages["side"].to_numpy() == USER).astype(np.int64),
    )


def as_labels(messages: pa.RecordBatch, acts: int) -> Floats:
    """[messages, acts]"""
    labels = np.zeros((len(messages), acts), np.float32)
    rows = pc.list_parent_indices(messages["acts"]).to_numpy()
    labels[rows, messages["acts"].flatten().to_numpy()] = 1
    return labels


def is_labeled(messages: pa.RecordBatch) -> Array:
    return flags(messages["is_labeled"])
