"""Writes chosen dialogs as their files have them, for a person to label and to give back."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import xlsxwriter

from actwise.corpus.block import INDEX_BITS
from actwise.corpus.provenance import ACT_MARKS, MODEL_LABELED, SCORES, STATE_MARK, is_mark
from actwise.corpus.recognition import Input
from actwise.corpus.speakers import SIDES
from actwise.corpus.tables import nested
from actwise.corpus.tables.header import as_cell
from actwise.errors import UserError
from actwise.labeling.writers import records
from actwise.labeling.writers.labels import FORMULA_STARTS, Keys, LabeledInput
from actwise.labeling.writers.outputs import LINES, suffixes
from actwise.outputs import output_file
from actwise.storage import Location

_TABLES = (".csv", ".tsv", ".xlsx")
_WIDEST_COLUMN_PIXELS = 700
Fields = dict[str, Any]


class Chosen(NamedTuple):
    """A dialog's spoken messages."""

    files: list[str]
    addresses: list[int]
    sides: list[int]
    texts: list[str]


def check_form(inputs: Sequence[Input], out: Location) -> None:
    forms = (*_TABLES, *LINES) if all(map(_has_rows, inputs)) else LINES
    if "".join(suffixes(out.name)) not in forms:
        raise UserError(
            f"For this --data, --out must end in {', '.join(forms)}, unlike {out.name}."
        )


def write_worksheet(
    chosen: Sequence[Chosen], inputs: Sequence[LabeledInput], out: Location
) -> None:
    found = _find_records(chosen, inputs)
    by_name, suffix = {one.input.file.name: one for one in inputs}, suffixes(out.name)[0]
    if all(_has_rows(one.input) for one in inputs):
        written = [row for dialog in chosen for row in _rows(dialog, found, by_name)]
    else:
        written = [_record(dialog, found, by_name[dialog.files[0]]) for dialog in chosen]
    with output_file(out) as draft:
        if suffix in LINES:
            draft.write_bytes(b"".join(records.encode(record) + b"\n" for record in written))
            return
        names = list(dict.fromkeys(name for row in written for name in row))
        cells = [names, *([as_cell(row.get(name)) for name in names] for row in written)]
        if suffix == ".xlsx":
            _write_workbook(cells, draft)
        else:
            _write_delimited(cells, draft, inputs[0], suffix)


def _has_rows(input: Input) -> bool:
    return not (input.format or input.messages_path)


def _find_records(
    chosen: Sequence[Chosen], inputs: Sequence[LabeledInput]
) -> dict[tuple[str, int], Any]:
    wanted = defaultdict[str, set[int]](set)
    for dialog in chosen:
        for file, address in zip(dialog.files, dialog.addresses):
            wanted[file].add(address >> INDEX_BITS)
    return {
        (name, number): records.decoded(record)
        for one in inputs
        if (name := one.input.file.name) in wanted
        for number, record in records.numbered_records(one)
        if number in wanted[name]
    }


def _rows(
    dialog: Chosen, found: dict[Any, Fields], inputs: dict[str, LabeledInput]
) -> list[Fields]:
    """In the file's order, which its order column is read against, and with a cell for acts."""
    rows = []
    for file, address in sorted(zip(dialog.files, dialog.addresses)):
        row, one = found[file, address >> INDEX_BITS], inputs[file]
        _remove_model_labels(row, keys := one.message_keys())
        if not {"dialog", "parent"} & one.read_columns.keys():  # Each file was one dialog.
            row = {"dialog_id": one.input.file.within} | row
        rows.append(row | {keys.acts: ""})
    return rows


def _record(dialog: Chosen, found: dict[Any, Any], one: LabeledInput) -> Any:
    """The dialog's record, or chat messages if it has none to itself."""
    record, path = (
        found[dialog.files[0], dialog.addresses[0] >> INDEX_BITS],
        one.input.messages_path,
    )
    if one.input.format or (path and len(list(nested.message_lists(record, path.split(".")))) == 1):
        for message in records.messages_of(record, one):
            _remove_model_labels(message, one.message_keys())
        if isinstance(record, dict) and record.get("labels") == MODEL_LABELED:
            del record["labels"]
        return record
    sides = (SIDES[side] if side < 2 else "ab"[at % 2] for at, side in enumerate(dialog.sides))
    return {
        "messages": [{"role": side, "content": text} for side, text in zip(sides, dialog.texts)]
    }


def _remove_model_labels(message: Fields, keys: Keys) -> None:
    """Left in, they would still count as the model's after a person has agreed with them."""
    marked = dict.fromkeys(ACT_MARKS, (keys.acts, SCORES)) | {STATE_MARK: (keys.state,)}
    for mark, names in marked.items():
        if is_mark(message.get(mark)):
            for name in (mark, *names):
                holder, leaf = records.holder_of(message, name)
                holder.pop(leaf, None)


def _write_delimited(cells: list[list[str]], path: Path, like: LabeledInput, suffix: str) -> None:
    """It must be readable with the flags of the logs. A tab keeps a cell from being a formula."""
    encoding = "utf-8-sig" if like.options.encoding == "utf-8" else like.options.encoding
    delimiter = like.options.delimiter or ("\t" if suffix == ".tsv" else like.input.delimiter)
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [f"\t{cell}" if cell.startswith(FORMULA_STARTS) else cell for cell in row]
            for row in cells
        )


def _write_workbook(cells: list[list[str]], path: Path) -> None:
    with xlsxwriter.Workbook(path) as book:
        sheet, as_text = book.add_worksheet(), book.add_format({"num_format": "@"})
        for line, row in enumerate(cells):
            for column, cell in enumerate(row):
                if sheet.write_string(line, column, cell, as_text):
                    raise UserError("A cell or the table is too long for Excel. Choose a .csv.")
        sheet.freeze_panes(1, 0)
        sheet.autofit(_WIDEST_COLUMN_PIXELS)
