"""Cuts files of records into partitions, and reads a partition's records into dialogs."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from actwise.corpus import limits
from actwise.corpus.block import Block, blocks_of
from actwise.corpus.dialog import Dialog, Malformed, Pair
from actwise.corpus.formats import Format, Origin
from actwise.corpus.io.files import BOM, NOT_UTF8, TOO_LARGE, count_lines
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.readers import pairs
from actwise.corpus.recognition import Input
from actwise.corpus.tables import delimited
from actwise.corpus.where import Where
from actwise.errors import UserError
from actwise.storage import Location

_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Span(NamedTuple):
    """A run of a file's bytes, of its Parquet row groups, or of a table's buckets."""

    size: int
    start: int
    end: int
    first_line: int = 1
    copies: int = 0
    """How many files in the work folder hold it, if the source cannot be read from the middle."""


@dataclass(frozen=True)
class Partition:
    input: Input
    work: Location | None = None
    span: Span | None = None
    """None for the whole file."""

    def blocks(self, options: ReadOptions, log: ReadLog) -> Iterator[Block]:
        mapping = cast(Format, self.input.format).mapping
        return blocks_of(
            self.dialogs(options, log), self.input.file, mapping, self.place, log.faults
        )

    def dialogs(self, options: ReadOptions, log: ReadLog) -> Iterator[Dialog]:
        parsed: Iterator[tuple[Origin, Any]] = self.parsed(self._reader(options, log), options, log)
        if options.where:
            parsed = ((origin, found) for origin, found in parsed if found is not None)
        if cast(Format, self.input.format).pairs:
            return pairs.fold((origin.line, pair) for origin, pair in parsed)
        return itertools.starmap(_numbered, parsed)

    def records(self, options: ReadOptions, log: ReadLog) -> Iterator[tuple[Origin, Any]]:
        """Each record, as bytes or as a dict. The one `Origin` moves along with them."""
        origin, is_document = Origin(self.input.file, options, log), self.input.layout == "document"
        layouts = {"lines": self._lines, "document": self._document, "parquet": self._rows}
        if self.input.layout == "delimited":
            records = self._delimited_rows(options, log)
        else:
            records = layouts[self.input.layout](options)
        for origin.line, origin.key, record in records:
            origin.record = origin.record + 1 if is_document else origin.line
            yield origin, record

    def _reader(self, options: ReadOptions, log: ReadLog) -> Callable[[Any, Origin], Any]:
        """From a record to its dialog, or to None if --where leaves the record out."""
        format, is_row = cast(Format, self.input.format), self.input.has_decoded_records
        if not options.where or format.pattern is not None:
            return (
                format.read_row
                if is_row
                else format.parser(options.columns.acts is None and not options.keeps_tools)
            )
        where = Where(options.where, log)

        def read(record: Any, origin: Origin) -> Dialog | Pair | None:
            record = where.filtered(record if is_row else msgspec.json.decode(record))
            if record is None:
                log.messages["filtered_records"] += 1
                return None
            return format.read_row(record, origin)

        return read

    def parsed[T](
        self, read: Callable[[Any, Origin], T], options: ReadOptions, log: ReadLog
    ) -> Iterator[tuple[Origin, T]]:
        # A document that is one object may hold every dialog, so the document's limit applies.
        is_container = self.input.layout == "document" and self.input.messages_path
        limit = limits.DOCUMENT_BYTES if is_container else limits.RECORD_BYTES
        for origin, record in self.records(options, log):
            try:
                if len(record) > limit:
                    raise Malformed(TOO_LARGE)
                yield origin, read(record, origin)
            except _UNREADABLE as error:
                named = f" ({origin.key[:60]})" if origin.key else ""
                log.faults.add(f"{self.place(origin.line)}{named}: {self._cause(error)}")

    def place(self, line: int) -> str:
        return (
            f"{self.input.file.name}, {'row' if self.input.layout == 'parquet' else 'line'} {line}"
        )

    def _cause(self, error: Exception) -> str:
        if isinstance(error, UnicodeError) or "Invalid UTF-8" in str(error):
            return NOT_UTF8
        if isinstance(error, RecursionError):
            return "the record is nested too deeply"
        if isinstance(error, KeyError):
            return f"the {self.input.format_name} format needs the key {error}"
        if isinstance(error, ValueError):
            return str(error)
        return f"the record is not shaped as the {self.input.format_name} format is ({error})"

    def _lines(self, options: ReadOptions) -> Iterator[tuple[int, str, Any]]:
        header = self.input.format and self.input.format.header
        skipped = {b"", (header or "").encode()}
        for first_line, chunk in self._chunks(options):
            for line, record in _records(chunk, first_line, self.input.format):
                record = record.removeprefix(BOM)  # Joined files have one at each joint.
                if len(record) > 200 or record.strip() not in skipped:
                    yield line, "", record

    def _chunks(self, options: ReadOptions) -> Iterator[tuple[int, bytes]]:
        span = self.span
        if span is None:
            yield from _whole_dialogs(self.input, options, limits.RECORD_BYTES)
        elif span.copies and self.work:
            copy = (self.work / f"{span.start}.lz4").read()
            yield span.first_line, pa.decompress(copy, span.size, "lz4", asbytes=True)
        else:
            with self.input.file.seekable() as raw:
                chunk = raw.read_at(span.size, span.start)
            yield span.first_line, chunk

    def _document(self, options: ReadOptions) -> Iterator[tuple[int, str, Any]]:
        file = self.input.file
        content = b""
        if file.size <= limits.DOCUMENT_BYTES:
            with file.open(options.encoding) as stream:
                content = stream.read(limits.DOCUMENT_BYTES + 1).removeprefix(BOM)
        if max(file.size, len(content)) > limits.DOCUMENT_BYTES:
            raise UserError(
                f"{file.name} is one JSON document of over {limits.DOCUMENT_BYTES // limits.MIB} "
                "MiB, which is the limit. Save it as JSON Lines, or as several files."
            )
        line, at = 1, 0
        for key, record in self._split_document(content):
            start = content.find(record, at)
            line += content.count(b"\n", at, start) if start > 0 else 0
            yield line, key, record
            if start > 0:
                at = start + len(record)
                line += content.count(b"\n", start, at)

    def _split_document(self, content: bytes) -> list[tuple[str, Any]]:
        try:
            top = msgspec.json.decode(content, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
        except (ValueError, RecursionError) as error:
            _, found, byte = str(error).rpartition("(byte ")
            line = content.count(b"\n", 0, int(byte[:-1]) if found else len(content)) + 1
            raise UserError(f"{self.place(line)}: {self._cause(error)}.") from None
        if isinstance(top, list):
            return [(f"record {number}", record) for number, record in enumerate(top, 1)]
        return (
            list(top.items()) if self.input.format and self.input.format.keyed else [("", content)]
        )

    def _delimited_rows(self, options: ReadOptions, log: ReadLog) -> Iterator[tuple[int, str, Any]]:
        for rows in delimited.read(self.input, options, log):
            cells = zip(*(rows.column(name).to_pylist() for name in rows.names))
            for line, row in zip(rows.lines.tolist(), cells):
                yield line, "", dict(zip(rows.names, row))

    def _rows(self, options: ReadOptions) -> Iterator[tuple[int, str, Any]]:
        groups = range(self.span.start, self.span.end) if self.span else None
        with self.input.file.seekable() as raw:
            batches = pq.ParquetFile(raw).iter_batches(1024, groups, use_threads=False)
            rows = itertools.chain.from_iterable(batch.to_pylist() for batch in batches)
            for line, row in enumerate(rows, self.span.first_line if self.span else 1):
                yield line, "", row


def cut(input: Input, options: ReadOptions, size: int, work: Location) -> list[Span]:
    """Spans of about `size` bytes. They depend on the file alone, never on the cluster."""
    if input.layout == "parquet":
        return _cut_parquet(input, size)
    is_plain = options.encoding == "utf-8" and not input.file.codec
    spans, start = [], 0
    for line, chunk in _whole_dialogs(input, options, size):
        spans.append(Span(len(chunk), start, start + len(chunk), line, copies=0 if is_plain else 1))
        if not is_plain:
            (work / f"{start}.lz4").write(pa.compress(chunk, "lz4"))
        start += len(chunk)
    return spans


def _records(chunk: bytes, first_line: int, format: Format | None) -> Iterator[tuple[int, bytes]]:
    if not (format and format.opening):
        return enumerate(chunk.split(b"\n"), first_line)
    records = re.split(b"\n(?=%b)" % re.escape(format.opening), chunk)
    lines = itertools.accumulate(
        (record.count(b"\n") + 1 for record in records), initial=first_line
    )
    return zip(lines, records)


def _whole_dialogs(input: Input, options: ReadOptions, size: int) -> Iterator[tuple[int, bytes]]:
    """Chunks of lines that do not end in the middle of a dialog."""
    chunks = input.file.chunks(options.encoding, size)
    if not (input.format and (input.format.pairs or input.format.opening)):
        yield from chunks
        return
    held, held_line = b"", 1
    for line, chunk in chunks:
        end = _last_dialog_start(chunk, input.format, Origin(input.file))
        if not end and len(held) > limits.RECORD_BYTES:
            end = len(chunk)
        if end:
            yield held_line, held + memoryview(chunk)[:end]
            held, held_line = b"", line + count_lines(chunk, end)
        held += chunk[end:]
    if held:
        yield held_line, held


def _last_dialog_start(chunk: bytes, format: Format, origin: Origin) -> int:
    if format.opening:
        return chunk.rfind(b"\n" + format.opening) + 1
    end, later, parse = len(chunk), None, format.parser()
    while end:
        start = chunk.rfind(b"\n", 0, end - 1) + 1
        with contextlib.suppress(*_UNREADABLE):  # Reported when the partition is read.
            pair = cast(Pair, parse(chunk[start:end], origin))
            if later and not pairs.continues(pair, later):
                return end
            later = pair
        end = start
    return 0


def _cut_parquet(input: Input, size: int) -> list[Span]:
    with input.file.seekable() as raw:
        metadata = pq.read_metadata(raw)
    spans, start, first_row, rows, filled = [], 0, 1, 0, 0
    for end in range(1, metadata.num_row_groups + 1):
        group = metadata.row_group(end - 1)
        rows, filled = rows + group.num_rows, filled + group.total_byte_size
        if filled >= size or end == metadata.num_row_groups:
            spans.append(Span(filled, start, end, first_row))
            start, first_row, filled = end, rows + 1, 0
    return spans


def _numbered(origin: Origin, dialog: Dialog) -> Dialog:
    dialog.line, dialog.record = origin.line, origin.record
    return dialog
