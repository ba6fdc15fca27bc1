"""Reads a table with a message in each row (CSV, TSV, xlsx, Parquet, JSON) as columns of text."""

from __future__ import annotations

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from actwise.corpus import columns, limits
from actwise.corpus.block import RUN_MESSAGES, flags
from actwise.corpus.dialog import SPLIT_NAMES, Faults
from actwise.corpus.files import BOM, NOT_UTF8
from actwise.corpus.formats import Origin
from actwise.corpus.options import CorpusOptions
from actwise.corpus.recognition import Input
from actwise.corpus.records import Piece
from actwise.errors import UserError

Row = tuple[int, list[str]]
Cells = dict[str, pa.Array]
_SPLITS = pa.array(list(SPLIT_NAMES)), pa.array(list(SPLIT_NAMES.values()), pa.uint8())


def read(input: Input, options: CorpusOptions, faults: Faults) -> Iterator[pa.RecordBatch]:
    """Columns named by what they hold, with `line` and `split`. Rows with no text are left out."""
    if input.layout == "parquet":
        runs = _parquet(input, options)
    elif input.layout == "xlsx":
        runs = _workbook(input, options, faults)
    else:
        source = _delimited if input.layout == "delimited" else _json
        runs = _under_header(source(input, options, faults), input.file.name, options, faults)
    return (_checked(cells, input, faults) for cells in runs)


def _delimited(input: Input, options: CorpusOptions, faults: Faults) -> Iterator[Row]:
    texts = _texts(input, options)
    head = next(texts, "")
    csv.field_size_limit(limits.RECORD_BYTES)
    reader = csv.reader(
        itertools.chain.from_iterable(map(io.StringIO, itertools.chain([head], texts))),
        delimiter=columns.find_delimiter(head, options) or ",",
        quoting=csv.QUOTE_MINIMAL if options.quotes else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    done = 0
    while True:
        try:
            for row in reader:
                yield done + 1, row
                done = reader.line_num
            return
        except csv.Error as error:
            faults.add(
                f"{input.file.name}, line {done + 1}: a quoted field is not closed where it "
                f"should be ({error}). If quotes in this file are only text, pass --no-quotes"
            )
            done = reader.line_num


def _texts(input: Input, options: CorpusOptions) -> Iterator[str]:
    for line, chunk in input.file.chunks(options.encoding, 4 * limits.MIB):
        try:
            text = chunk.removeprefix(BOM).decode()
        except UnicodeDecodeError as error:
            line += chunk.count(b"\n", 0, error.start)
            raise UserError(f"{input.file.name}, line {line}: {NOT_UTF8}.") from None
        if line == 1:
            ends_in_cr = re.match(r"[^\r\n]*\r+[^\r\n]", text)
        if "\r" in text:  # Where lines end in LF, a lone CR is a stray one inside a field.
            text = text.replace("\r\r\n", "\n").replace("\r\n", "\n")
            text = text.replace("\r", "\n" if ends_in_cr else " ")
        yield text


def _json(input: Input, options: CorpusOptions, faults: Faults) -> Iterator[Row]:
    found = columns.find(input.keys, options.columns) or {}
    header = [input.keys[at] for at in found.values()] if found else list(input.keys)
    if "acts" not in found and options.columns.acts is None:
        header.append("acts")  # The first labelled row may be far down.
    yield 0, header
    text = input.keys[found["text"]] if found else ""

    def cells(record: Any, origin: Origin) -> list[str]:
        record = msgspec.json.decode(record)
        if text not in record:
            raise KeyError(text)
        return [cell if type(cell) is str else _cell(cell) for cell in map(record.get, header)]

    yield from Piece(input).parsed(cells, options, faults)


def _workbook(input: Input, options: CorpusOptions, faults: Faults) -> Iterator[Cells]:
    from python_calamine import CalamineError, CalamineWorkbook

    name, tables, top = input.file.name, 0, []
    with input.file.seekable() as raw:
        try:
            book = CalamineWorkbook.from_filelike(io.BytesIO(raw.read()))
            sheets = {
                title: book.get_sheet_by_name(title, load_merged_cells=True)
                for title in book.sheet_names
            }
        except CalamineError as error:
            raise zipfile.BadZipFile(error) from None
    for title, sheet in sheets.items():
        values = sheet.to_python(skip_empty_area=False)
        rows = [[cell if type(cell) is str else _cell(cell) for cell in row] for row in values]
        for (first, column), (last, _) in sheet.merged_cell_ranges or ():
            for row in rows[first + 1 : last + 1]:  # One id or speaker for several rows.
                row[column : column + 1] = rows[first][column : column + 1]
        top += rows[: columns.HEADER_ROWS]
        if any(columns.find(row, options.columns) for row in rows[: columns.HEADER_ROWS]):
            tables += 1
            for cells in _under_header(enumerate(rows, 1), f"{name}, {title}", options, faults):
                yield cells | {"sheet": pa.repeat(f"{tables}:", len(cells["line"]))}
    if not tables:
        raise UserError(f"{name}: {columns.explain(top, options.columns)}.")


def _parquet(input: Input, options: CorpusOptions) -> Iterator[Cells]:
    with input.file.seekable() as raw:
        file = pq.ParquetFile(raw)
        header = file.schema_arrow.names
        if not (found := columns.find(header, options.columns)):
            raise UserError(f"{input.file.name}: {columns.explain([header], options.columns)}.")
        line = 1
        for batch in file.iter_batches(columns=[header[at] for at in found.values()]):
            cells = {role: _as_text(batch[header[at]]) for role, at in found.items()}
            yield cells | {"line": pa.array(np.arange(line, line + len(batch)))}
            line += len(batch)


def _as_text(column: pa.Array) -> pa.Array:
    if column.type.num_fields:
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
    return column.cast(pa.string()).fill_null("")


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def _under_header(
    rows: Iterator[Row], name: str, options: CorpusOptions, faults: Faults
) -> Iterator[Cells]:
    top = []
    for _, header in itertools.islice((row for row in rows if row[1]), columns.HEADER_ROWS):
        if found := columns.find(header, options.columns):
            break
        top.append(header)
    else:
        raise UserError(f"{name}: {columns.explain(top, options.columns)}.")
    names = list(map(columns.plain, header))
    for twice in (header[at] for at in found.values() if names.count(names[at]) > 1):
        raise UserError(f"{name} has two columns named {twice!r}. Rename one.")
    width, needed = len(header), 1 + max(at for role, at in found.items() if role != "acts")

    def is_data(line: int, row: list[str]) -> bool:
        if len(row) != width:
            if not any(map(str.strip, row)) or (len(row) == 1 and row[0].startswith("#")):
                return False
            if len(row) < needed or any(map(str.strip, row[width:])):
                faults.add(f"{name}, line {line}: it has {len(row)} fields, not {width}")
                return False
            row[:] = (row + [""] * width)[:width]
        return row != header  # Joined exports repeat it.

    while run := list(itertools.islice(rows, RUN_MESSAGES)):
        lines, cells = zip(*run)
        if set(map(len, cells)) != {width} or header in cells:
            if not (run := [entry for entry in run if is_data(*entry)]):
                continue
            lines, cells = zip(*run)
        by_column = list(zip(*cells))
        wanted = {role: pa.array(by_column[at], pa.string()) for role, at in found.items()}
        yield wanted | {"line": pa.array(lines, pa.int64())}


def _checked(cells: Cells, input: Input, faults: Faults) -> pa.RecordBatch:
    lines, sheet = cells.pop("line"), cells.pop("sheet", None)
    cells = {role: pc.utf8_trim_whitespace(column) for role, column in cells.items()}
    keep = flags(pc.not_equal(cells["text"], ""))

    def refuse(wrong: pa.Array, cause: str) -> None:
        for row in np.flatnonzero(flags(wrong) & keep):
            faults.add(f"{Piece(input).place(lines[row].as_py())}: {cause}")
            keep[row] = False

    for role in _among(cells, ("dialog", "id", "speaker", "order")):
        refuse(pc.equal(cells[role], ""), f"the {role} column is empty")
    for role in _among(cells, ("dialog", "id", "parent")):
        if pc.any(pc.match_substring(cells[role], ".")).as_py():
            rounded = pc.match_substring_regex(cells[role], r"^\d\.\d+[eE]\+\d+$")
            refuse(rounded, f"a spreadsheet has rounded the {role} id. Save ids as text")
            # A column with gaps is often saved as floats.
            cells[role] = pc.replace_substring_regex(cells[role], r"^(\d+)\.0+$", r"\1")
        if sheet is not None:
            cells[role] = pc.binary_join_element_wise(sheet, cells[role], "")
    split = pa.repeat(pa.scalar(input.file.split, pa.uint8()), len(lines))
    if "split" in cells:
        split = _SPLITS[1].take(pc.index_in(pc.utf8_lower(cells["split"]), _SPLITS[0]))
        refuse(split.is_null(), "the split is not train, validation or test")
    batch = pa.record_batch(cells | {"line": lines, "split": split})
    return batch if keep.all() else batch.filter(keep)


def _among(cells: Cells, roles: Sequence[str]) -> list[str]:
    return [role for role in roles if role in cells]
