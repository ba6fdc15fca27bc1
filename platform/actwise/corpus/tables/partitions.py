"""Brings each dialog's rows together, however far apart they are in a table of any size."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import (
    ACT_NAMES,
    BLOCK_BYTES,
    Array,
    Block,
    distinct,
    flags,
    hash_all,
    hashes,
    in_files,
    offsets,
)
from actwise.corpus.dialog import split_acts
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.recognition import Input
from actwise.corpus.records import Partition, Span
from actwise.corpus.speakers import Speakers
from actwise.corpus.tables import rows, trees
from actwise.corpus.tables.order import in_spoken_order
from actwise.corpus.text.roles import PERSON, Role, plain_name
from actwise.corpus.turns import DELETED
from actwise.storage import Location

_BUCKETS = 256


@dataclass(frozen=True)
class TablePartition:
    """A whole table, or some of the buckets that `scatter` made of it."""

    inputs: Sequence[Input]
    """One file, or the numbered parts of one table."""
    work: Location | None = None
    span: Span | None = None

    def blocks(self, options: ReadOptions, log: ReadLog) -> Iterator[Block]:
        batches = list(self._gathered() if self.span else rows.read(self.inputs, options, log))
        if not any(map(len, batches)):
            return
        table = pa.concat_batches(batches)
        names = pa.array([input.file.name for input in self.inputs])

        def place(row: int) -> str:
            return Partition(self.inputs[table["part"][row].as_py()]).place(table["line"][row])

        speakers, acts = _speakers(table, options), table["acts"]
        if "parent" in table.schema.names:
            order, sizes, learn, roots = trees.branches(table, place, log.faults)
            threads, firsts = table["id"].take(roots), order[np.cumsum(sizes) - 1]
            speakers = trees.without_chance_roles(speakers, options)
            description = "by reply links"
        else:
            ordered = in_spoken_order(table, place, options, log)
            order, sizes, description = ordered.rows, ordered.sizes, ordered.description
            threads, firsts = None, order[np.cumsum(sizes) - sizes]
            learn = np.ones(len(order), bool)
            if repeated := len(table) - len(order):
                log.messages.update(read=repeated, repeated=repeated)
                acts = _with_acts_of_repeats(acts, ordered.repeats)
        for input in self.inputs:
            log.file(input.file.name).order = description
        learn &= flags(table["learn"])[order]
        cells, codes = distinct(acts)
        columns = {
            "speaker": speakers,
            "text": table["text"],
            "acts": pa.array(map(split_acts, cells), ACT_NAMES).take(codes),
            "file": in_files(names, table["part"]),
            **{
                name: table[name]
                for name in ("state", "acts_by_model", "state_by_model", "address")
            },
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
                ids=None if threads else heads["dialog"],
            )

    def _gathered(self) -> Iterator[pa.RecordBatch]:
        assert self.span and self.work
        for run in range(self.span.copies):
            file = self.work / f"{run}.arrow"
            with file.filesystem.open_input_file(file.path) as raw:
                buckets = pa.ipc.open_file(raw)
                yield from map(buckets.get_batch, range(self.span.start, self.span.end))


def scatter(
    inputs: Sequence[Input], options: ReadOptions, log: ReadLog, size: int, work: Location
) -> list[Span]:
    """Write the rows to the work folder in buckets that no dialog or thread straddles."""
    work.filesystem.create_dir(work.path)
    runs = _runs(rows.read(inputs, options, log), 2 * size)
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
    partitions = min(_BUCKETS, total // size + 1)
    edges = [_BUCKETS * partition // partitions for partition in range(partitions + 1)]
    return [Span(total // partitions, *ends, copies=count) for ends in itertools.pairwise(edges)]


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
        ids.append(hash_all(run["id"].cast(pa.binary()).to_pylist()))
        parents.append(hash_all(run["parent"].cast(pa.binary()).to_pylist()))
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


def _ranges(text: pa.Array, order: Array, starts: Array) -> Iterator[tuple[int, int]]:
    """Runs of dialogs of a block's size. Branches repeat text, so they can outgrow their table."""
    before = np.append(0, np.cumsum(pc.binary_length(text).to_numpy()[order]))[starts[:-1]]
    firsts = np.flatnonzero(np.diff(before // BLOCK_BYTES, prepend=-1))
    return itertools.pairwise([*firsts.tolist(), len(before)])


def _speakers(table: pa.RecordBatch, options: ReadOptions) -> pa.Array:
    column = table["speaker"]
    if (is_deleted := pc.is_in(column, DELETED)).true_count:  # They may all be different people.
        accounts = pc.binary_join_element_wise(column, table["line"].cast(pa.string()), PERSON)
        column = pc.if_else(is_deleted, accounts, column)
    # Where only it and the user speak, 'system' is the assistant and not a prompt or an event.
    speakers = Speakers(column, options)
    is_system = np.array([plain_name(name) == "system" for name in speakers.names])
    may_answer = np.isin(
        speakers.role_of_name, [Role.UNKNOWN, Role.USUAL_ASSISTANT, Role.NAMED_ASSISTANT]
    )
    if (
        may_answer.any()
        or speakers.usual_user_names.max() > 0
        or "system" in map(plain_name, options.user)
    ):
        return column
    return pc.if_else(is_system[speakers.codes], "assistant", column)


def _with_acts_of_repeats(acts: pa.Array, repeats: dict[int, list[int]]) -> pa.Array:
    """A message that has several rows gets the acts of them all."""
    cells = acts.to_pylist()
    for row, others in repeats.items():
        cells[row] = "\n".join(cells[at] for at in (row, *others))
    return pa.array(cells, pa.string())
