"""Many dialogs as Arrow columns: the form that every step after reading works on."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from actwise.corpus.dialog import Dialog, Faults, Malformed, split_acts, split_code
from actwise.corpus.io.files import File

Array = NDArray[Any]
BLOCK_BYTES = 2**25
RUN_MESSAGES = 2**12
"""Python objects become columns this many at a time, while the CPU's cache still holds them."""
ACT_NAMES = pa.list_(pa.string())
INDEX_BITS = 31
"""A message's address is its record's number, and in so many low bits its index in that record."""
_BY_MODEL = ("acts_by_model", "state_by_model")
_NOTES = pa.list_(pa.struct([("kind", pa.uint8()), ("text", pa.string())]))


@dataclass(frozen=True)
class Block:
    dialogs: pa.RecordBatch
    """file, line, split, mapping, thread and id."""
    sizes: Array
    """The number of messages in each dialog."""
    messages: pa.RecordBatch
    """The fields of `Message`, then `file` and `address`, dialog after dialog."""

    @classmethod
    def of(
        cls,
        files: pa.Array,
        sizes: Array,
        messages: dict[str, pa.Array],
        lines: Sequence[int] | Array,
        splits: Sequence[int] | Array,
        mappings: Sequence[str | None] | None = None,
        threads: Sequence[str | None] | pa.Array | None = None,
        ids: Sequence[str | None] | pa.Array | None = None,
    ) -> Block:
        nothing = pa.nulls(len(sizes), pa.string())
        dialogs = {
            "file": files,
            "line": pa.array(lines, pa.int64()),
            "split": pa.array(splits, pa.uint8()),
            "mapping": nothing if mappings is None else pa.array(mappings, pa.string()),
            "thread": nothing if threads is None else pa.array(threads, pa.string()),
            "id": nothing if ids is None else pa.array(ids, pa.string()),
        }
        columns = {name: messages[name] for name in ("speaker", "text", "acts", "learn")}
        columns["notes"] = messages.get("notes") or pa.nulls(len(columns["text"]), _NOTES)
        for name in ("state", "mentions"):
            columns[name] = messages.get(name) or pa.nulls(len(columns["text"]), pa.string())
        for name in _BY_MODEL:
            columns[name] = messages.get(name) or pa.repeat(False, len(columns["text"]))
        columns |= {name: messages[name] for name in ("file", "address")}
        return cls(pa.record_batch(dialogs), sizes, pa.record_batch(columns))

    @functools.cached_property
    def owners(self) -> Array:
        """The dialog of each message."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def place(self, dialog: int) -> str:
        return f"{self.dialogs['file'][dialog]}, line {self.dialogs['line'][dialog]}"

    def with_columns(self, **columns: pa.Array) -> Block:
        """The same dialogs, with these columns of their messages replaced or added."""
        existing = dict(zip(self.messages.schema.names, self.messages.columns))
        return Block(self.dialogs, self.sizes, pa.record_batch(existing | columns))

    def keeping(self, wanted: Array) -> Block:
        """The same dialogs with only these messages."""
        if wanted.all():
            return self
        sizes = np.bincount(self.owners[wanted], minlength=len(self.sizes))
        return Block(self.dialogs, sizes, self.messages.filter(wanted))


def offsets(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)


def in_files(names: pa.Array, numbers: Array | pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(pa.array(numbers, pa.int32()), names)


def flags(column: pa.Array) -> Array:
    return np.asarray(column.to_numpy(zero_copy_only=False), dtype=bool)


def distinct(column: pa.Array) -> tuple[list[Any], Array]:
    """A column's distinct values, and the index among them of each row."""
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def hashes(column: pa.Array) -> Array:
    encoded = pc.dictionary_encode(column)
    known = hash_all(encoded.dictionary.cast(pa.binary()).to_pylist())
    rows: Array = known[encoded.indices.to_numpy()]
    return rows


def bytes_of(texts: pa.Array) -> tuple[Array, Array]:
    """A column of text as one run of bytes, with no copy, and where each text starts and ends."""
    _, offset_buffer, data = texts.buffers()
    if not len(texts):
        return np.empty(0, np.uint8), np.zeros(1, np.int32)
    edges = np.frombuffer(offset_buffer, np.int32)[texts.offset :][: len(texts) + 1]
    return np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]], edges - edges[0]


def hash_all(texts: Iterable[bytes | memoryview]) -> Array:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64)


def joined(blocks: Iterable[Block]) -> Iterator[Block]:
    """Small blocks put together, so that a folder of tiny files is as quick as one file."""
    waiting: list[Block] = []
    size = 0
    for block in blocks:
        waiting.append(block)
        size += block.messages.nbytes + block.dialogs.nbytes
        if size >= BLOCK_BYTES:
            yield _concatenate(waiting)
            waiting, size = [], 0
    if waiting:
        yield _concatenate(waiting)


def blocks_of(
    dialogs: Iterable[Dialog],
    file: File,
    mapping: str | None,
    place: Callable[[int], str],
    faults: Faults,
) -> Iterator[Block]:
    for run in _runs(dialogs):
        try:
            yield _columns(run, file, mapping)
        except Malformed:  # Values are checked a column at a time; now find whose they were.
            sound = []
            for dialog in run:
                try:
                    _columns([dialog], file, mapping)
                    sound.append(dialog)
                except Malformed as error:
                    faults.add(f"{place(dialog.line)}: {error}")
            yield _columns(sound, file, mapping)


def _runs(dialogs: Iterable[Dialog]) -> Iterator[list[Dialog]]:
    run: list[Dialog] = []
    count = 0
    for dialog in dialogs:
        run.append(dialog)
        count += len(dialog.messages) + 1
        if count >= RUN_MESSAGES:
            yield run
            run, count = [], 0
    if run:
        yield run


def _columns(dialogs: list[Dialog], file: File, mapping: str | None) -> Block:
    messages = [message for dialog in dialogs for message in dialog.messages]
    acts = [message.acts for message in messages]
    kinds_of_acts = set(map(type, acts))
    if str in kinds_of_acts:
        acts = [split_acts(names) if isinstance(names, str) else names for names in acts]
    columns = {
        "speaker": _checked([message.speaker for message in messages], "a speaker"),
        "text": _checked([message.text for message in messages], "a message's text"),
        "acts": (
            pa.nulls(len(acts), ACT_NAMES)
            if kinds_of_acts == {type(None)}
            else _checked(acts, "an act", ACT_NAMES)
        ),
        "learn": pa.array(np.array([message.learn for message in messages], bool)),
    }
    if any(notes := [message.notes for message in messages]):
        columns["notes"] = _checked(notes, "a fact of a persona or of knowledge", _NOTES)
    if any(states := [message.state for message in messages]):
        columns["state"] = pa.array(states, pa.string())
        columns["mentions"] = pa.array([message.mentions for message in messages], pa.string())
        columns["state_by_model"] = pa.array([message.state_by_model for message in messages])
    if kinds_of_acts != {type(None)}:
        marks = [message.acts_by_model for message in messages]
        columns["acts_by_model"] = pa.array(marks, pa.bool_())
    sizes = np.array([len(dialog.messages) for dialog in dialogs], np.int64)
    records = np.array([dialog.record or dialog.line for dialog in dialogs], np.int64)
    firsts = (records << INDEX_BITS) - offsets(sizes)[:-1]
    columns["address"] = pa.array(np.repeat(firsts, sizes) + np.arange(len(messages)))
    columns["file"] = in_files(pa.array([file.name]), np.zeros(len(messages), np.int32))
    default = file.split
    return Block.of(
        pa.repeat(file.name, len(dialogs)),
        sizes,
        columns,
        [dialog.line for dialog in dialogs],
        [split_code(str(dialog.split)) if dialog.split else default for dialog in dialogs],
        [dialog.mapping or mapping for dialog in dialogs],
        [dialog.thread for dialog in dialogs],
        [dialog.id for dialog in dialogs],
    )


def _checked(values: list[Any], what: str, kind: pa.DataType | None = None) -> pa.Array:
    try:
        column = pa.array(values, kind or pa.string())
    except pa.ArrowException, TypeError:
        raise Malformed(f"{what} is not a string") from None
    if not kind and column.null_count:
        raise Malformed(f"{what} is null")
    return column


def _concatenate(blocks: list[Block]) -> Block:
    return Block(
        pa.concat_batches([block.dialogs for block in blocks]),
        np.concatenate([block.sizes for block in blocks]),
        pa.concat_batches([block.messages for block in blocks]),
    )
