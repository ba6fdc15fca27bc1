"""A shard set on disk: Arrow IPC files of dialogs, the tokenizer, and a manifest written last."""

import dataclasses
import hashlib
import json
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from actwise.errors import UserError
from actwise.storage import Location

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
TOKENIZER = "tokenizer.json"
SPLITS = ("train", "valid", "test")
OPTIONAL_COLUMNS = ("notes", "frames", "model_labeled", "system")
"""`model_labeled` lists the turns whose acts are a model's. Only training dialogs have any.
`system` has the tokens of the system prompt."""


def schema(vocabulary_size: int, optional: Collection[str] = ()) -> pa.Schema:
    """One row per dialog. A shard file is one uncompressed record batch, without nulls.

    A file lacks each of the OPTIONAL_COLUMNS that would be empty.
    """
    token = pa.uint16() if vocabulary_size <= 2**16 else pa.uint32()
    turn = pa.struct(
        [
            ("tokens", pa.list_(token)),  # Never empty; no special tokens.
            ("speaker", pa.uint8()),
            ("is_reply", pa.bool_()),  # Whether the turn is an example. Never the first turn.
            ("acts", pa.list_(pa.uint16())),  # Indices into the manifest's acts; none = unlabelled.
        ]
    )
    # The number of its turn in the dialog, and an index into the corpus's NOTES.
    note = pa.struct([("turn", pa.uint16()), ("kind", pa.uint8()), ("tokens", pa.list_(token))])
    frame = pa.struct([("turn", pa.uint16()), ("json", pa.string())])
    extras = {"notes": note, "frames": frame, "model_labeled": pa.uint16(), "system": token}
    return pa.schema(
        [
            ("key", pa.uint64()),  # A hash of the dialog's text. Labels play no part in it.
            ("split", pa.uint8()),  # An index into SPLITS.
            ("replies", pa.uint16()),
            ("labeled_replies", pa.uint16()),
            ("turns", pa.list_(turn)),
            *((name, pa.list_(extras[name])) for name in OPTIONAL_COLUMNS if name in optional),
        ]
    )


@dataclass(frozen=True)
class ShardFile:
    name: str
    dialogs: int
    size: int
    checksum: str
    """`checksum` of the file's bytes."""

    @classmethod
    def write(cls, dialogs: pa.RecordBatch, file: Location) -> ShardFile:
        file.write(content := to_bytes(dialogs))
        return cls(file.name, len(dialogs), content.size, checksum(content))


@dataclass(frozen=True)
class Manifest:
    tokenizer: str
    tokenizer_fingerprint: str
    acts: list[str]
    files: list[ShardFile]
    report: dict[str, Any] = field(default_factory=dict)
    """The ingest's account of itself: sources, options, counts, and what it dropped."""

    @classmethod
    def read(cls, folder: Location) -> Manifest:
        if not (folder / MANIFEST).exists():
            raise UserError(f"{folder} holds no finished shards. Make them with `actwise ingest`.")
        if not is_shards(folder):
            raise UserError(f"{folder / MANIFEST} is damaged, or was not written by actwise.")
        fields = (folder / MANIFEST).read_record(FORMAT_VERSION)
        return cls(files=[ShardFile(**file) for file in fields.pop("files")], **fields)

    def write(self, folder: Location) -> None:
        (folder / MANIFEST).write_record(FORMAT_VERSION, dataclasses.asdict(self))

    @property
    def fingerprint(self) -> str:
        """Equal for equal contents, wherever they are stored."""
        contents = [self.tokenizer_fingerprint, self.acts, [file.checksum for file in self.files]]
        return checksum(json.dumps(contents).encode())[:16]


def is_shards(folder: Location) -> bool:
    """Other programs write files named manifest.json too."""
    file = folder / MANIFEST
    return file.info().is_file and b'"tokenizer_fingerprint"' in file.read()


def checksum(content: bytes | memoryview | pa.Buffer) -> str:
    return hashlib.sha256(content).hexdigest()


def to_bytes(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()
