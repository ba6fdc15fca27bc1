"""Reads a table with a message in each row (CSV, TSV, xlsx, Parquet, JSON) as columns of text."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from actwise.corpus import columns, delimited
from actwise.corpus.block import flags
from actwise.corpus.dialog import SPLIT_NAMES, Faults
from actwise.corpus.formats import Origin
from actwise.corpus.header import Cells, Header, Row
from actwise.corpus.options import CorpusOptions
from actwise.corpus.recognition import Input
from actwise.corpus.records import Piece
from actwise.errors import UserError

_SPLITS = pa.array(list(SPLIT_NAMES)), pa.array(list(SPLIT_NAMES.values()), pa.uint8())


def read(input: Input, options: CorpusOptions, faults: Faults) -> Iterator[pa.RecordBatch]:
    """Columns named by what they hold, with `line` and `split`."""
    if input.layout == "parquet":
        runs = _parquet(input, options)
    elif input.layout == "xlsx":
        runs = _workbook(input, options, faults)
    elif input.layout == "delimited":
        runs = delimited.read(input.file, options, faults)
    else:
        rows = _json(input, options, faults)
        runs = Header.find(rows, input.file.name, options.columns).cells(rows, faults)
    return (_checked(cells, input, faults) for cells in runs)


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
            numbered = enumerate(rows, 1)
            header = Header.find(numbered, f"{name}, {title}", options.columns)
            for cells in header.cells(numbered, faults):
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
    if pa.types.is_struct(column.type):
        return pa.array(map(_cell, column.to_pylist()), pa.string())
    if column.type.num_fields:
        column = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
    return column.cast(pa.string()).fill_null("")


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return msgspec.json.encode(value).decode()
    if isinstance(value, list):
        return ",".join(map(str, value))
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def _checked(cells: Cells, input: Input, faults: Faults) -> pa.RecordBatch:
    lines, sheet = cells.pop("line"), cells.pop("sheet", None)
    cells = {role: pc.utf8_trim_whitespace(column) for role, column in cells.items()}
    needed = _among(cells, ("dialog", "id", "speaker", "order"))
    is_filled = {role: flags(pc.not_equal(cells[role], "")) for role in ("text", *needed)}
    # A message with no text is counted later. A blank row, or a line of totals, is no message.
    keep = is_filled["text"] | np.all([is_filled[role] for role in needed], axis=0)

    def refuse(wrong: pa.Array, cause: str) -> None:
        for row in np.flatnonzero(flags(wrong) & keep):
            faults.add(f"{Piece(input).place(lines[row].as_py())}: {cause}")
            keep[row] = False

    for role in needed:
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
