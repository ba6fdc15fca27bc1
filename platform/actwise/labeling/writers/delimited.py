"""CSV and TSV. Every character of the input stays: quotes, spacing, titles and line ends."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from actwise.corpus.tables import columns, delimited
from actwise.corpus.tables.header import Header
from actwise.labeling.writers.labels import LabeledInput

_BOM = "\ufeff"


def write_delimited(labeled: Sequence[LabeledInput], file: BinaryIO) -> None:
    (one,) = labeled
    delimiter, options, cursor = one.input.delimiter, one.options, one.cursor()
    out, rows = codecs.getwriter(options.encoding)(file), _rows(one)
    mark = re.escape(delimiter)
    quoted = r' *"(?:[^"]|"")*"|' if options.quotes else ""
    split = re.compile(rf"((?:{quoted})[^{mark}]*){mark}").findall

    def field(text: str) -> str:
        if not options.quotes:
            return text.replace(delimiter, ";" if delimiter == "," else ",")
        needs_quotes = '"' in text or delimiter in text or "\n" in text
        return '"' + text.replace('"', '""') + '"' if needs_quotes else text

    def widened(text: str, changes: dict[str, str]) -> str:
        row = text.rstrip("\r\n")
        fields = split(row + delimiter) if '"' in row else row.split(delimiter)
        fields = (fields + [""] * len(header.names))[: len(header.names)] + [""] * len(added)
        for name, value in changes.items():
            fields[places[name]] = field(value)
        return delimiter.join(fields) + text[len(row) :]

    for _, cells, text in rows:
        if columns.is_header(cells, options.columns):
            break
        out.write(text)
    header = Header.of(one.input.file.name, cells, options.columns)
    keys = one.column_keys(header.names)
    added = one.new_columns(keys, header.names)
    places = {name: at for at, name in enumerate([*header.names, *added])}
    names = {name: name for name in added}
    out.write(_BOM * text.startswith(_BOM) + widened(text.removeprefix(_BOM), names))
    for line, cells, text in rows:
        if labels := cursor.until(line):
            text = widened(text, keys.cells(labels[0]))
        elif cells == header.cells:
            text = widened(text, names)
        elif len(cells) == len(header.names):
            text = widened(text, {})
        out.write(text)


def _rows(labeled: LabeledInput) -> Iterator[tuple[int, list[str], str]]:
    """Each row's first line, its cells as the reader saw them, and its text as the file has it."""
    input, options = labeled.input, labeled.options
    with input.file.open(options.encoding) as stream:
        newline = "\r" if delimited.lines_end_in_cr(stream.read(delimited.CHUNK_BYTES)) else "\n"
    texts: list[str] = []

    def lines(stream: BinaryIO) -> Iterator[str]:
        for text in io.TextIOWrapper(stream, "utf-8", newline=newline):
            texts.append(text)
            yield text.removeprefix(_BOM).rstrip("\r\n").replace("\r", " ") + "\n"

    with input.file.open(options.encoding) as stream:
        reader = delimited.strict_reader(lines(stream), input.delimiter, options.quotes)
        while True:
            line = reader.line_num + 1
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:  # --allow_errors has passed over it.
                cells = []
            yield line, cells, "".join(texts)
            texts.clear()
