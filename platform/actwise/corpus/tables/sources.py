"""Reads a table of any file type as runs of rows."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from actwise.corpus.block import INDEX_BITS, RUN_MESSAGES
from actwise.corpus.dialog import Malformed
from actwise.corpus.formats import Origin
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.recognition import Input
from actwise.corpus.records import Partition
from actwise.corpus.tables import delimited, nested, workbook
from actwise.corpus.tables.header import Rows, as_cell


class _JsonRow(NamedTuple):
    line: int
    address: int
    dialog: int
    inherited: nested.Fields
    fields: nested.Fields


def read(input: Input, options: ReadOptions, log: ReadLog) -> Iterator[Rows]:
    if input.layout == "xlsx":
        return workbook.read(input.file, options.columns, log.faults)
    if input.layout == "delimited":
        return delimited.read(input, options, log)
    if input.layout == "parquet" and not input.messages_path:
        return _parquet(input)
    return _json_runs(input, _json_rows(input, options, log))


def _json_rows(input: Input, options: ReadOptions, log: ReadLog) -> Iterator[_JsonRow]:
    path, numbers = (input.messages_path or "").split("."), itertools.count()

    def rows_of(record: Any, origin: Origin) -> list[_JsonRow]:
        record = record if input.layout == "parquet" else msgspec.json.decode(record)
        if not isinstance(record, dict):
            raise Malformed("the record is not an object")
        addresses = itertools.count(origin.record << INDEX_BITS)
        if not input.messages_path:
            return [_JsonRow(origin.line, next(addresses), 0, {}, nested.flattened(record))]
        if path[0] != nested.EVERY_KEY and path[0] not in record:
            raise KeyError(path[0])
        return [
            _JsonRow(origin.line, next(addresses), number, inherited, message)
            for (inherited, messages), number in zip(nested.message_lists(record, path), numbers)
            for message in messages
        ]

    for _, rows in Partition(input).parsed(rows_of, options, log):
        yield from rows


def _json_runs(input: Input, rows: Iterator[_JsonRow]) -> Iterator[Rows]:
    while run := list(itertools.islice(rows, RUN_MESSAGES)):
        yield _json_run(input, run)


def _json_run(input: Input, run: list[_JsonRow]) -> Rows:
    own = _keys(row.fields for row in run)
    inherited = [key for key in _keys(row.inherited for row in run) if key not in own]

    def column(name: str) -> pa.Array:
        if name in inherited:
            return pa.array([as_cell(row.inherited.get(name)) for row in run], pa.string())
        return pa.array([as_cell(row.fields.get(name)) for row in run], pa.string())

    dialogs = pa.array([row.dialog for row in run]).cast(pa.string())
    return Rows(
        input.file.name,
        [*own, *inherited],
        np.array([row.line for row in run]),
        column,
        dialogs=dialogs if input.messages_path else None,
        inherited=inherited,
        may_gain_columns=True,
        json_addresses=np.array([row.address for row in run]),
    )


def _keys(records: Iterable[nested.Fields]) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(records)))


def _parquet(input: Input) -> Iterator[Rows]:
    with input.file.seekable() as raw:
        line = 1
        for batch in pq.ParquetFile(raw).iter_batches():
            yield _parquet_run(input, batch, line)
            line += len(batch)


def _parquet_run(input: Input, batch: pa.RecordBatch, line: int) -> Rows:
    arrays = dict(_with_fields(zip(batch.schema.names, batch.columns)))
    lines = np.arange(line, line + len(batch))
    return Rows(input.file.name, list(arrays), lines, lambda name: _as_text(arrays[name]))


def _with_fields(arrays: Iterable[tuple[str, pa.Array]]) -> Iterator[tuple[str, pa.Array]]:
    """The columns, and the fields of those that are structs under dotted names."""
    for name, array in arrays:
        yield name, array
        if pa.types.is_struct(array.type):
            names = (f"{name}.{field.name}" for field in array.type)
            yield from _with_fields(zip(names, array.flatten()))


def _as_text(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        return pa.array(map(as_cell, column.to_pylist()), pa.string())
    if pa.types.is_timestamp(column.type) and column.type.tz:
        column = column.cast(pa.timestamp(column.type.unit))
    try:
        return column.cast(pa.string()).fill_null("")
    except pa.ArrowException:  # Binary data, such as an attachment, holds no text.
        return pa.repeat("", len(column))
