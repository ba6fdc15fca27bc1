"""A user's tables of entities: one file for each domain, named after it."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from actwise.corpus.io.files import NOT_UTF8, File
from actwise.corpus.tables import columns
from actwise.corpus.tables.delimited import strict_reader
from actwise.corpus.text.roles import plain_name
from actwise.corpus.text.spelling import as_name
from actwise.errors import UserError
from actwise.tasks.domain import Entity
from actwise.tasks.files import content, document, named


def read_entities(
    files: Sequence[File], slots: Mapping[str, Sequence[str]], encoding: str
) -> dict[str, list[Entity]]:
    """A single table belongs to a single domain, whatever the file is called."""
    tables, as_json = named(files, r".*\.(csv|tsv|txt|json)"), named(files, r".*\.json")
    if files and not tables:
        raise UserError(f"--db {files[0].name} is not a CSV, TSV or JSON file.")
    entities = {}
    for file in tables:
        domain = as_name(file.base_name.partition(".")[0]).removesuffix("_db")
        if len(tables) == len(slots) == 1:
            domain = next(iter(slots)) or domain
        if (wanted := slots.get(domain, slots.get(""))) is None:
            raise UserError(
                f"{file.name} is named after no domain of the states: {', '.join(slots) or 'none'}."
            )
        rows = (
            document(file, list[dict[str, Any]])
            if file in as_json
            else _rows(file, wanted, encoding)
        )
        entities[domain] = [entity for row in rows if (entity := _entity(row, wanted))]
        if not any(entity.keys() & wanted for entity in entities[domain]):
            raise UserError(f"{file.name} has no column for any slot: {', '.join(wanted)}.")
    return entities


def _entity(row: Mapping[str, Any], slots: Sequence[str]) -> Entity:
    """`Price Range` is the column of the slot `pricerange`."""
    spelt = {plain_name(slot): slot for slot in slots}
    return {
        spelt.get(plain_name(column), as_name(column)): str(value).strip()
        for column, value in row.items()
        if as_name(column) and isinstance(value, str | int | float) and str(value).strip()
    }


def _rows(file: File, slots: Sequence[str], encoding: str) -> list[dict[str, str]]:
    """The header is the row, under any separator, that names the most slots."""
    try:
        text = content(file, encoding).decode()
    except UnicodeError:
        raise UserError(f"{file.name}: {NOT_UTF8}.") from None
    wanted = set(map(plain_name, slots))
    mark, header = max(
        columns.first_rows(text), key=lambda row: len(wanted & set(map(plain_name, row[1])))
    )
    reader = strict_reader(io.StringIO(text, newline=None), mark, quotes=True)
    rows, below = [], False
    try:
        for row in reader:
            if below and any(map(str.strip, row[len(header) :])):
                raise csv.Error(f"it has {len(row)} fields, not {len(header)}")
            if below and row != header:
                rows.append(dict(zip(header, row)))
            below = below or row == header
    except csv.Error as error:
        raise UserError(f"{file.name}, line {reader.line_num}: {error}.") from None
    return rows
