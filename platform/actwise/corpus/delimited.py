"""CSV and TSV. Python's strict reader defines the result; Arrow's takes the chunks they agree on.

Arrow's is several times as fast, but lets an unclosed quote swallow rows and gives no line numbers.
"""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from actwise.corpus import columns, limits
from actwise.corpus.dialog import Faults
from actwise.corpus.files import BOM, NOT_UTF8, File, count_lines
from actwise.corpus.header import Cells, Header, Row
from actwise.corpus.options import CorpusOptions
from actwise.errors import UserError

CHUNK_BYTES = 4 * limits.MIB


def read(file: File, options: CorpusOptions, faults: Faults) -> Iterator[Cells]:
    chunks = _chunks(file, options.encoding)
    line, head = next(chunks, (1, b""))
    delimiter = columns.find_delimiter(head[: 2**16].decode(errors="replace"), options) or ","

    def strictly(first: int, chunk: bytes) -> Iterator[Row]:
        """The chunk's rows. A quoted field that runs on takes the next chunk with it."""

        def more() -> Iterator[io.BytesIO]:
            yield io.BytesIO(chunk)
            while start < first + reader.line_num and (following := next(chunks, None)):
                yield io.BytesIO(following[1])

        reader = csv.reader(
            map(bytes.decode, itertools.chain.from_iterable(more())),
            delimiter=delimiter,
            quoting=csv.QUOTE_MINIMAL if options.quotes else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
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

    csv.field_size_limit(limits.RECORD_BYTES)
    rows = strictly(line, head)
    header = Header.find(rows, file.name, options.columns)
    yield from header.cells(rows, faults)
    for line, chunk in chunks:
        if cells := _quickly(line, chunk, header, delimiter, options.quotes):
            yield cells
        else:
            yield from header.cells(strictly(line, chunk), faults)


def _quickly(line: int, chunk: bytes, header: Header, delimiter: str, quotes: bool) -> Cells | None:
    """None unless the chunk is whole rows of the header's width, with every quote in its place."""
    field = rf'"(?:[^"]|"")*"| *(?:[^ "{delimiter}\n][^{delimiter}\n]*)?'
    regular = rf"\A(?:(?:{field})[{delimiter}\n])*\z"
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
    cells = {role: table[at].combine_chunks() for role, at in header.found.items()}
    if pc.index(pc.utf8_ltrim(cells["text"], " "), header.names[header.found["text"]]).as_py() >= 0:
        return None  # Perhaps the header again.
    heights = np.ones(len(table), np.int64)
    if count_lines(chunk) != len(table):
        heights += sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
    return cells | {"line": pa.array(line + np.cumsum(heights) - heights)}


def _chunks(file: File, encoding: str) -> Iterator[tuple[int, bytes]]:
    for line, chunk in file.chunks(encoding, CHUNK_BYTES):
        if line == 1:
            chunk = chunk.removeprefix(BOM)
            ends_in_cr = re.match(rb"[^\r\n]*\r+[^\r\n]", chunk)
        if b"\r" in chunk:  # Where lines end in LF, a lone CR is a stray one inside a field.
            chunk = chunk.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n")
            chunk = chunk.replace(b"\r", b"\n" if ends_in_cr else b" ")
        yield line, chunk
