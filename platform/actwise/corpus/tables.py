"""Brings each dialog's rows together, however far apart they are in a table of any size."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus import rows, trees
from actwise.corpus.block import ACT_NAMES, BLOCK_BYTES, Array, Block, hash_all, hashes, offsets
from actwise.corpus.dialog import Faults
from actwise.corpus.options import CorpusOptions
from actwise.corpus.recognition import Input
from actwise.corpus.records import Span
from actwise.corpus.turns import USERS, plain_speakers
from actwise.errors import UserError
from actwise.storage import Location

_BUCKETS = 256
_ORDER_TYPES = (pa.int64(), pa.float64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC"))


@dataclass(frozen=True)
class TablePiece:
    """A whole table, or some of the buckets that `scatter` made of it."""

    inputs: Sequence[Input]
    """One file, or the numbered parts of one table."""
    work: Location | None = None
    span: Span | None = None

    def blocks(self, options: CorpusOptions, faults: Faults) -> Iterator[Block]:
        batches = list(self._gathered() if self.span else _rows(self.inputs, options, faults))
        if not any(map(len, batches)):
            return
        table = pa.concat_batches(batches)
        names = pa.array([input.file.name for input in self.inputs])

        def place(row: int) -> str:
            return f"{names[table['part'][row].as_py()]}, line {table['line'][row]}"

        threads, speakers = None, table["speaker"]
        if "parent" in table.schema.names:
            order, sizes, learn, roots = trees.branches(table, place, faults)
            threads, speakers = table["id"].take(roots), trees.speakers(table)
            firsts = order[np.cumsum(sizes) - 1]
        else:
            order, sizes, firsts = in_spoken_order(table, names[0].as_py())
            learn = np.ones(len(order), bool)
        columns = {
            "speaker": with_assistant(speakers),
            "text": table["text"],
            "acts": _acts(table),
        }
        starts = offsets(sizes)
        for first, end in _ranges(table["text"], order, starts):
            spoken = slice(starts[first], starts[end])
            messages = {name: column.take(order[spoken]) for name, column in columns.items()}
            heads = table.take(firsts[first:end])
            yield Block.of(
                names.take(heads["part"]),
                sizes[first:end],
                messages | {"learn": pa.array(learn[spoken])},
                heads["line"],
                heads["split"],
                threads=threads and threads[first:end],
            )

    def _gathered(self) -> Iterator[pa.RecordBatch]:
        assert self.span and self.work
        for run in range(self.span.copies):
            file = self.work / f"{run}.arrow"
            with file.filesystem.open_input_file(file.path) as raw:
                buckets = pa.ipc.open_file(raw)
                yield from map(buckets.get_batch, range(self.span.start, self.span.end))


def scatter(
    inputs: Sequence[Input], options: CorpusOptions, faults: Faults, size: int, work: Location
) -> list[Span]:
    """Write the rows to the work folder in buckets that no dialog or thread straddles."""
    work.filesystem.create_dir(work.path)
    runs = _runs(_rows(inputs, options, faults), 2 * size)
    if (first := next(runs, None)) is None:
        return []
    by_key = _by_thread if "parent" in first.schema.names else _by_dialog
    total = count = 0
    for run, keys in by_key(itertools.chain([first], runs), work):
        buckets = (keys % _BUCKETS).astype(np.uint8)
        run = run.take(np.argsort(buckets, kind="stable"))
        sizes = np.bincount(buckets, minlength=_BUCKETS)
        _write(work / f"{count}.arrow", list(map(run.slice, np.cumsum(sizes) - sizes, sizes)))
        total, count = total + run.nbytes, count + 1
    pieces = min(_BUCKETS, total // size + 1)
    edges = [_BUCKETS * piece // pieces for piece in range(pieces + 1)]
    return [Span(total // pieces, *ends, copies=count) for ends in itertools.pairwise(edges)]


def _rows(
    inputs: Sequence[Input], options: CorpusOptions, faults: Faults
) -> Iterator[pa.RecordBatch]:
    schema = None
    for part, input in enumerate(inputs):
        for batch in rows.read(input, options, faults):
            if not batch.schema.equals(schema := schema or batch.schema):
                raise UserError(
                    f"{input.file.name}: the sheets or parts of one table have different columns. "
                    "Save them as separate files."
                )
            yield batch.append_column("part", pa.repeat(pa.scalar(part, pa.uint32()), len(batch)))


def _runs(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    run, filled = [], 0
    for batch in batches:
        run.append(batch)
        if (filled := filled + batch.nbytes) >= size:
            yield pa.concat_batches(run)
            run, filled = [], 0
    if filled:
        yield pa.concat_batches(run)


def _by_dialog(
    runs: Iterable[pa.RecordBatch], work: Location
) -> Iterator[tuple[pa.RecordBatch, Array]]:
    return ((run, hashes(run["dialog"])) for run in runs)


def _by_thread(
    runs: Iterable[pa.RecordBatch], work: Location
) -> Iterator[tuple[pa.RecordBatch, Array]]:
    """A row's thread is known only once every row is seen, so the rows wait on disk."""
    ids: list[Array] = []
    parents = []
    for run in runs:
        _write(work / f"waiting-{len(ids)}.arrow", [run])
        own, parent = trees.links(run)
        ids.append(hash_all(own.cast(pa.binary()).to_pylist()))
        parents.append(hash_all(parent.cast(pa.binary()).to_pylist()))
    sizes, all_ids = [len(run) for run in ids], np.concatenate(ids)
    roots = trees.roots(trees.parent_rows(all_ids, np.concatenate(parents)))
    for number, keys in enumerate(np.split(all_ids[roots], np.cumsum(sizes)[:-1])):
        waiting = work / f"waiting-{number}.arrow"
        with waiting.filesystem.open_input_file(waiting.path) as raw:
            yield pa.ipc.open_file(raw).get_batch(0), keys
        waiting.remove()


def _write(file: Location, batches: list[pa.RecordBatch]) -> None:
    with (
        file.filesystem.open_output_stream(file.path) as stream,
        pa.ipc.new_file(stream, batches[0].schema) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)


def in_spoken_order(table: pa.RecordBatch, name: str) -> tuple[Array, Array, Array]:
    """The rows in spoken order, and each dialog's size and first row."""
    ids = pc.dictionary_encode(table["dialog"]).indices.to_numpy().astype(np.int64)
    # Corpora often number each split's dialogs afresh.
    dialogs = pc.dictionary_encode(
        pa.array(ids << 2 | table["split"].to_numpy())
    ).indices.to_numpy()
    keys = [_positions(table, name)] if "order" in table.schema.names else []
    order, sizes = np.lexsort([*keys, dialogs]), np.bincount(dialogs)
    return order, sizes, order[np.cumsum(sizes) - sizes]


def _ranges(text: pa.Array, order: Array, starts: Array) -> Iterator[tuple[int, int]]:
    """Runs of dialogs of a block's size. Branches repeat text, so they can outgrow their table."""
    before = np.append(0, np.cumsum(pc.binary_length(text).to_numpy()[order]))[starts[:-1]]
    firsts = np.flatnonzero(np.diff(before // BLOCK_BYTES, prepend=-1))
    return itertools.pairwise([*firsts.tolist(), len(before)])


def _positions(table: pa.RecordBatch, name: str) -> Array:
    for kind in _ORDER_TYPES:
        with contextlib.suppress(pa.ArrowInvalid):
            positions: Array = table["order"].cast(kind).to_numpy()
            if np.isfinite(positions).all():
                return positions
    is_number = pc.match_substring_regex(table["order"], r"^\d+(\.\d+)?$|^\d{4}-\d\d-\d\d")
    row = max(0, pc.index(is_number, False).as_py())
    raise UserError(
        f"{name}, line {table['line'][row]}: turns cannot be ordered by "
        f"{table['order'][row].as_py()[:40]!r}, as the column must be all numbers or ISO times. "
        "Name another with --columns.order, or keep the order of the rows with --columns.order ''."
    )


def with_assistant(speakers: pa.Array) -> pa.Array:
    """Where only it and the user speak, 'system' is the assistant and not a prompt or an event."""
    names, codes = plain_speakers(speakers)
    if set(names) - USERS != {"system"}:
        return speakers
    return pc.if_else(codes == names.index("system"), "assistant", speakers)


def _acts(table: pa.RecordBatch) -> pa.Array:
    if "acts" not in table.schema.names:
        return pa.nulls(len(table), ACT_NAMES)
    cells = pc.dictionary_encode(table["acts"])
    bare = pc.replace_substring_regex(cells.dictionary, r"""[\[\]'"]""", "")
    return pc.split_pattern_regex(bare, "[,;|]").take(cells.indices)
