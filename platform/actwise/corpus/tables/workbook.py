"""Excel workbooks: every sheet that has the header of a table of turns."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

from actwise.corpus import limits
from actwise.corpus.dialog import Faults
from actwise.corpus.io.files import File
from actwise.corpus.options import Columns
from actwise.corpus.tables import columns
from actwise.corpus.tables.header import Header, NumberedRow, Rows, as_cell
from actwise.errors import UserError

_FILLED_CELL = re.compile(
    rb"""<(?:\w+:)?c\s(?:[^>]*\s)?r=["']([A-Z]+)(\d+)["'][^>]*(?<!/)>(?!\s*</)"""
)


class Table(NamedTuple):
    title: str
    sheet: int
    """Its number among the sheets that are tables, from 1."""
    header: Header
    rows: Iterator[NumberedRow]


def read(file: File, given: Columns, faults: Faults) -> Iterator[Rows]:
    for table in tables(file, given):
        yield from table.header.runs(table.rows, faults, table.sheet)


def tables(file: File, given: Columns) -> Iterator[Table]:
    count, top = 0, []
    for title, rows in _sheets(file):
        top += rows[: columns.HEADER_ROWS]
        name, numbered = f"{file.name}, {title}", enumerate(rows, 1)
        if columns.is_positional(given) and rows:
            header = Header.numbered(name, len(rows[0]), given)
        elif any(columns.is_header(row, given) for row in rows[: columns.HEADER_ROWS]):
            header = Header.find(numbered, name, given)
        else:
            continue
        count += 1
        yield Table(title, count, header, numbered)
    if not count:
        raise UserError(f"{file.name}: {columns.explain(top, given)}.")


def _sheets(file: File) -> Iterator[tuple[str, list[list[str]]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    with file.seekable() as raw:
        content = raw.read()
        _check_extents(file, content)
        try:
            book = CalamineWorkbook.from_filelike(io.BytesIO(content))
            for title in book.sheet_names:
                sheet = book.get_sheet_by_name(title, load_merged_cells=True)
                rows = [list(map(as_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
                for (first, column), (last, _) in sheet.merged_cell_ranges or ():
                    for row in rows[first + 1 : last + 1]:  # One id or speaker for several rows.
                        row[column : column + 1] = rows[first][column : column + 1]
                yield title, rows
        except CalamineError as error:
            raise zipfile.BadZipFile(error) from None


def _check_extents(file: File, content: bytes) -> None:
    """Calamine allocates the whole rectangle up to a sheet's farthest cell, however empty."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            cells = _FILLED_CELL.findall(archive.read(name)) if name.endswith(".xml") else []
            if not cells:
                continue
            letters = max({column for column, _ in cells}, key=lambda column: (len(column), column))
            width = sum(26**at * (letter - 64) for at, letter in enumerate(reversed(letters)))
            height = max(int(row) for _, row in cells)
            if width * height > limits.sheet_cells(len(cells)):
                raise UserError(
                    f"{file.name}: a sheet has {len(cells):,} filled cells but reaches as far as "
                    f"{letters.decode()}{height}, which is past the limit. Delete the stray cells "
                    "(Ctrl+End finds them), or save the table as CSV."
                )
