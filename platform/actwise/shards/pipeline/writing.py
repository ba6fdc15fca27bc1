"""The second pass: the kept dialogs of some parts become one shard file."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array
from actwise.corpus.dialog import NOTES
from actwise.shards.format import OPTIONAL_COLUMNS, SPLITS, ShardFile, schema
from actwise.shards.pipeline.blandness import without_bland_replies
from actwise.shards.pipeline.folder import DROPPED
from actwise.shards.pipeline.labels import with_acts, without_model_labels
from actwise.shards.pipeline.selection import REASONS
from actwise.shards.tokenizer import read_tokenizer
from actwise.storage import Location


@dataclass(frozen=True)
class WriteShard:
    """A job. It returns the shard's entry for the manifest, and its counts."""

    parts: Mapping[Location, Sequence[Sequence[int]]]
    """Each part, with the acts that each of its labels means."""
    splits: Array
    reasons: Array
    acts: int
    out: Location
    name: str
    decode_with: Location | None
    """The tokenizer, if the dropped dialogs are to be written out."""
    common: Location | None = None
    """The corpus's common trigrams, if bland replies are not to be learned."""

    def __call__(self, target: Location) -> dict[str, Any]:
        dialogs = pa.concat_batches(
            [with_acts(read_part(part), meanings) for part, meanings in self.parts.items()]
        )
        dialogs = dialogs.set_column(1, "split", pa.array(self.splits))
        if self.decode_with and self.reasons.any():
            self._write_dropped(dialogs.filter(self.reasons > 0), self.decode_with)
        if self.common:
            dialogs = without_bland_replies(dialogs, self.common.read())
        dialogs = without_model_labels(dialogs, self.splits != SPLITS.index("train"))
        optional = [name for name in OPTIONAL_COLUMNS if len(dialogs[name].flatten())]
        kept = dialogs.select(schema(0, optional).names)
        kept = kept.filter(self.reasons == 0) if self.reasons.any() else kept
        if not len(kept):
            return {"file": None, "counts": {}}
        file = ShardFile.write(kept, self.out / f"{self.name}.arrow")
        return {"file": dataclasses.asdict(file), "counts": self._counts(kept)}

    def _counts(self, kept: pa.RecordBatch) -> dict[str, list[int]]:
        """Totals for each split, and for each of the `acts` and kinds of `notes`."""
        splits = kept["split"].to_numpy()
        of_turn = np.repeat(splits, pc.list_value_length(kept["turns"]).to_numpy())
        tokens, _, _, acts = kept["turns"].flatten().flatten()
        counted = {
            "dialogs": (splits, None),
            "utterances": (of_turn, None),
            "labeled_utterances": (of_turn, pc.list_value_length(acts).to_numpy() > 0),
            "replies": (splits, kept["replies"].to_numpy()),
            "labeled_replies": (splits, kept["labeled_replies"].to_numpy()),
            "tokens": (of_turn, pc.list_value_length(tokens).to_numpy()),
        }
        for name, column in (("states", "frames"), ("model_labeled_utterances", "model_labeled")):
            is_there = column in kept.schema.names
            counted[name] = splits, pc.list_value_length(kept[column]) if is_there else 0 * splits
        totals = {name: np.bincount(*columns, len(SPLITS)) for name, columns in counted.items()}
        kinds = (
            kept["notes"].flatten().field("kind").to_numpy() if "notes" in kept.schema.names else []
        )
        totals["notes"] = np.bincount(kinds, minlength=len(NOTES))
        totals["acts"] = np.bincount(acts.flatten().to_numpy(), minlength=self.acts)
        return {name: total.astype(np.int64).tolist() for name, total in totals.items()}

    def _write_dropped(self, dropped: pa.RecordBatch, tokenizer: Location) -> None:
        decode = read_tokenizer(tokenizer).decode
        lines = (
            json.dumps(
                {
                    "reason": REASONS[reason],
                    "file": dialog["file"],
                    "line": dialog["line"],
                    "turns": [decode(turn["tokens"], False) for turn in dialog["turns"]],
                }
            )
            for dialog, reason in zip(dropped.to_pylist(), self.reasons[self.reasons > 0])
        )
        (self.out / DROPPED / f"{self.name}.jsonl").write("\n".join([*lines, ""]).encode())


def read_part(part: Location, columns: Sequence[str] | None = None) -> pa.RecordBatch:
    with part.filesystem.open_input_file(part.path) as raw:
        names = pa.ipc.open_file(raw).schema.names
        wanted = pa.ipc.IpcReadOptions(
            included_fields=[names.index(name) for name in columns or ()]
        )
        return pa.ipc.open_file(raw, options=wanted).get_batch(0)
