"""CSV and TSV. Python's strict reader defines the result; Arrow's takes the chunks they agree on.

Arrow's is several times as fast, but lets an unclosed quote swallow rows and gives no line numbers.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from actwise.corpus import limits
from actwise.corpus.io.files import BOM, NOT_UTF8, File, count_lines
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.recognition import Input
from actwise.corpus.tables.header import Header, NumberedRow, Rows
from actwise.errors import UserError

CHUNK_BYTES = 4 * limits.MIB


def read(input: Input, options: ReadOptions, log: ReadLog) -> Iterator[Rows]:
    file, delimiter, faults = input.file, input.delimiter, log.faults
    log.used_flags |= {"--delimiter", "--no-quotes"}
    chunks = _chunks(file, options.encoding)
    line, head = next(chunks, (1, b""))

    def strictly(first: int, chunk: bytes) -> Iterator[NumberedRow]:
        """The chunk's rows. A quoted field that runs on takes the next chunk with it."""

        def more() -> Iterator[io.BytesIO]:
            yield io.BytesIO(chunk)
            while start < first + reader.line_num and (following := next(chunks, None)):
                yield io.BytesIO(following[1])

        lines = map(bytes.decode, itertools.chain.from_iterable(more()))
        reader = strict_reader(lines, delimiter, options.quotes)
        while True:
            start = first + reader.line_num
            try:
                yield start, next(reader)
            except StopIteration:
                return
            except UnicodeDecodeError:
                raise UserError(
                    f"{file.name}, line {first + reader.line_num}: {NOT_UTF8}."
                ) from None
            except csv.Error as error:
                faults.add(
                    f"{file.name}, line {start}: a quoted field is not closed where it should be "
                    f"({error}). If quotes in this file are only text, pass --no-quotes"
                )

    rows = strictly(line, head)
    if input.column_names:
        header = Header.of(file.name, list(input.column_names), options.columns)
    else:
        header = Header.find(rows, file.name, options.columns)
    yield from header.runs(rows, faults)
    for line, chunk in chunks:
        if run := _quickly(line, chunk, header, delimiter, options.quotes):
            yield run
        else:
            yield from header.runs(strictly(line, chunk), faults)


def strict_reader(lines: Iterator[str], delimiter: str, quotes: bool) -> Any:
    csv.field_size_limit(limits.RECORD_BYTES)
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )


def lines_end_in_cr(head: bytes) -> bool:
    return re.match(rb"[^\r\n]*\r+[^\r\n]", head) is not None


def _quickly(line: int, chunk: bytes, header: Header, delimiter: str, quotes: bool) -> Rows | None:
    """None unless the chunk is whole rows of the header's width, with every quote in its place."""
    mark = rf"\x{ord(delimiter):02x}"
    field = rf'"(?:[^"]|"")*"| *(?:[^ "{mark}\n][^{mark}\n]*)?'
    regular = rf"\A(?:(?:{field})[{mark}\n])*\z"
    if quotes and not pc.match_substring_regex(pa.scalar(chunk), regular).as_py():
        return None
    names = list(map(str, range(len(header.names))))
    try:
        table = pa.csv.read_csv(
            pa.py_buffer(chunk),
            pa.csv.ReadOptions(column_names=names, block_size=len(chunk) + 1, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=delimiter, quote_char='"' if quotes else False, ignore_empty_lines=False
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    at = header.needed_cells - 1
    if pc.index(pc.utf8_ltrim(table[at], " "), header.cells[at]).as_py() >= 0:
        return None  # Perhaps the header again.
    heights = np.ones(len(table), np.int64)
    if count_lines(chunk) != len(table):
        heights += sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
    return Rows(
        header.table,
        header.names,
        line + np.cumsum(heights) - heights,
        lambda name: table[header.names.index(name)].combine_chunks(),
    )


def _chunks(file: File, encoding: str) -> Iterator[tuple[int, bytes]]:
    for line, chunk in file.chunks(encoding, CHUNK_BYTES):
        if line == 1:
            chunk = chunk.removeprefix(BOM)
            ends_in_cr = lines_end_in_cr(chunk)
        if b"\r" in chunk:  # Where lines end in LF, a lone CR is a stray one inside a field.
            chunk = chunk.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
            chunk = chunk.replace(b"\r", b"\n" if ends_in_cr else b" ")
        yield line, chunk
