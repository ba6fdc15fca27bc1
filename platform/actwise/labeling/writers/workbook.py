"""Excel workbooks. Cells are added to the sheets' XML, and every other part is copied.

A library that loads and saves the workbook would drop its charts and its formulas' results.
"""

import io
import posixpath
import zipfile
from collections.abc import Sequence
from typing import Any, BinaryIO

from lxml import etree
from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from actwise.corpus.tables import workbook
from actwise.corpus.tables.header import row_number
from actwise.labeling.writers.labels import Cursor, LabeledInput


def write_workbook(labeled: Sequence[LabeledInput], file: BinaryIO) -> None:
    (one,) = labeled
    cursor = one.cursor()
    with one.input.file.seekable() as raw:
        source = zipfile.ZipFile(io.BytesIO(raw.read()))
    paths, sheets = _sheet_paths(source), {}
    for table in workbook.tables(one.input.file, one.options.columns):
        sheet = _parsed(source, paths[table.title])
        _add_cells(sheet, _changes(table, one, cursor))
        sheets[paths[table.title]] = etree.tostring(sheet, xml_declaration=True, encoding="UTF-8")
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            target.writestr(name, sheets.get(name) or source.read(name))


def _changes(table: workbook.Table, one: LabeledInput, cursor: Cursor) -> dict[int, dict[int, str]]:
    """row → column → text"""
    header = table.header
    keys = one.column_keys(header.names)
    added = one.new_columns(keys, header.names)
    places = {name: at for at, name in enumerate([*header.names, *added])}
    changes = {header.line: {places[name]: name for name in added}}
    for line, cells in table.rows:
        if labels := cursor.until(row_number(table.sheet, line)):
            changes[line] = {places[name]: text for name, text in keys.cells(labels[0]).items()}
        elif cells == header.cells:
            changes[line] = changes[header.line]
    return changes


def _add_cells(sheet: Any, changes: dict[int, dict[int, str]]) -> None:
    """Inline strings are text, whatever they start with."""
    space, line, last_column = f"{{{sheet.nsmap[sheet.prefix]}}}", 0, 0
    for row in sheet.iterfind(f"{space}sheetData/{space}row"):
        line = int(row.get("r", line + 1))
        cells, column = {}, -1
        for cell in row.iterfind(f"{space}c"):  # One without a reference follows the one before.
            column = xl_cell_to_rowcol(cell.get("r"))[1] if cell.get("r") else column + 1
            cells[column] = cell
        if line in changes:
            for column, text in changes[line].items():
                style = cells[column].get("s", "0") if column in cells else "0"
                cells[column] = etree.Element(f"{space}c", s=style, t="inlineStr")
                inline = etree.SubElement(cells[column], f"{space}is")
                etree.SubElement(inline, f"{space}t").text = text
            for column, cell in cells.items():
                cell.set("r", xl_rowcol_to_cell(line - 1, column))
            row[:] = [cells[column] for column in sorted(cells)]
            row.attrib.pop("spans", None)
        last_column = max([last_column, *cells])
    for dimension in sheet.iterfind(f"{space}dimension"):
        dimension.set("ref", f"A1:{xl_rowcol_to_cell(line - 1, last_column)}")


def _sheet_paths(archive: zipfile.ZipFile) -> dict[str, str]:
    """By the sheets' titles."""
    links = _parsed(archive, "xl/_rels/workbook.xml.rels")
    paths = {
        link.get("Id"): posixpath.normpath(posixpath.join("/xl", link.get("Target"))).lstrip("/")
        for link in links
    }
    return {
        sheet.get("name"): paths[sheet.xpath("@*[local-name() = 'id']")[0]]
        for sheet in _parsed(archive, "xl/workbook.xml").iterfind("{*}sheets/{*}sheet")
    }


def _parsed(archive: zipfile.ZipFile, path: str) -> Any:
    return etree.fromstring(archive.read(path), etree.XMLParser(resolve_entities=False))
