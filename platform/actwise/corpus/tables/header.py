"""A table's header, and the runs of rows under it."""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from actwise.corpus.block import INDEX_BITS, RUN_MESSAGES, Array
from actwise.corpus.dialog import Faults
from actwise.corpus.options import Columns
from actwise.corpus.tables import columns
from actwise.corpus.text.roles import plain_name
from actwise.errors import UserError

NumberedRow = tuple[int, list[str]]
"""A line number and the cells."""
SHEET_BITS = 21
UNNAMED = "column "
"""With its number, the name of a column whose header cell is empty."""


@dataclass(frozen=True)
class Rows:
    """A run of a table's rows."""

    table: str
    """The file or sheet, as shown to the user."""
    names: Sequence[str]
    lines: Array
    column: Callable[[str], pa.Array]
    """A column as text. Only the columns that are asked for are converted."""
    sheet: int = 0
    dialogs: pa.Array | None = None
    """In nested JSON, a number for the list that each message is from."""
    inherited: Sequence[str] = ()
    """In nested JSON, the names that belong to the record and not to its messages."""
    may_gain_columns: bool = False
    """Whether later runs may have further names, as JSON records do."""

    json_addresses: Array | None = None

    @property
    def numbers(self) -> Array:
        numbers: Array = row_number(self.sheet, self.lines.astype(np.int64))
        return numbers

    @property
    def addresses(self) -> Array:
        """Where `label` finds each row again."""
        return self.numbers << INDEX_BITS if self.json_addresses is None else self.json_addresses

    @functools.cached_property
    def objects(self) -> set[str]:
        """Names such as `message` beside `message.text`, which only hold other columns."""
        return {name.rpartition(".")[0] for name in self.names}


@dataclass(frozen=True)
class Header:
    table: str
    cells: list[str]
    names: list[str]
    needed_cells: int
    """A row may end early, but not before the last column that every row must fill."""
    line: int = 0
    """0 where the table has no header row."""

    @classmethod
    def find(cls, rows: Iterator[NumberedRow], table: str, given: Columns) -> Header:
        """Takes rows up to and including the header."""
        top = []
        for line, cells in itertools.islice((row for row in rows if row[1]), columns.HEADER_ROWS):
            if columns.is_header(cells, given):
                return dataclasses.replace(cls.of(table, cells, given), line=line)
            top.append(cells)
        raise UserError(f"{table}: {columns.explain(top, given)}.")

    @classmethod
    def of(cls, table: str, cells: list[str], given: Columns) -> Header:
        names = [cell.strip() or f"{UNNAMED}{at}" for at, cell in enumerate(cells, 1)]
        roles = ("dialog", "speaker", "text", "order", "split", "parent", "private")
        needed = [name for role in roles for name in columns.candidates(role, names, given)[:1]]
        counts = Counter(map(plain_name, names))
        for name in (*needed, *columns.candidates("acts", names, given)[:1]):
            if counts[plain_name(name)] > 1:
                raise UserError(f"{table} has two columns named {name!r}. Rename one.")
        return cls(table, cells, names, 1 + max(map(names.index, needed), default=len(names) - 1))

    @classmethod
    def numbered(cls, table: str, width: int, given: Columns) -> Header:
        """For a table with no header, whose columns are named 1, 2, 3..."""
        return cls.of(table, [str(number) for number in range(1, width + 1)], given)

    def runs(self, rows: Iterator[NumberedRow], faults: Faults, sheet: int = 0) -> Iterator[Rows]:
        while run := list(itertools.islice(rows, RUN_MESSAGES)):
            if kept := [entry for entry in run if self._is_data(*entry, faults)]:
                yield self._run(kept, sheet)

    def _run(self, rows: list[NumberedRow], sheet: int) -> Rows:
        def column(name: str) -> pa.Array:
            at = self.names.index(name)
            return pa.array([cells[at] for _, cells in rows], pa.string())

        return Rows(self.table, self.names, np.array([line for line, _ in rows]), column, sheet)

    def _is_data(self, line: int, row: list[str], faults: Faults) -> bool:
        """Pads a row that lacks only cells that it may do without."""
        width = len(self.names)
        if len(row) != width:
            if not any(map(str.strip, row)) or (len(row) == 1 and row[0].startswith("#")):
                return False
            if len(row) < self.needed_cells or any(map(str.strip, row[width:])):
                faults.add(f"{self.table}, line {line}: it has {len(row)} fields, not {width}")
                return False
            row[:] = (row + [""] * width)[:width]
        return row != self.cells  # Joined exports repeat the header.


def row_number(sheet: int, line: Any) -> Any:
    """One number for a sheet and a line. A sheet has at most 2**20 rows."""
    return line + (sheet << SHEET_BITS)


def as_cell(value: Any) -> str:
    """A JSON or spreadsheet value as text. A list has an item on each line."""
    if type(value) is str:
        return value
    if isinstance(value, dict):
        return msgspec.json.encode(value, enc_hook=str).decode()
    if isinstance(value, list):
        items = (_text_of_part(item) if isinstance(item, dict) else item for item in value)
        return "\n".join(as_cell(item) for item in items if item is not None)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value)


def _text_of_part(part: dict[str, Any]) -> Any:
    is_reasoning = part.get("thought") or str(part.get("type")).startswith(("think", "reason"))
    return None if is_reasoning else part.get("text")
