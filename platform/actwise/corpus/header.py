"""A table's header, and the rows under it as columns named by what they hold."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from actwise.corpus import columns
from actwise.corpus.block import RUN_MESSAGES
from actwise.corpus.dialog import Faults
from actwise.corpus.options import Columns
from actwise.errors import UserError

Row = tuple[int, list[str]]
"""A line number and the cells."""
Cells = dict[str, pa.Array]


@dataclass(frozen=True)
class Header:
    table: str
    names: list[str]
    found: dict[str, int]

    @classmethod
    def find(cls, rows: Iterator[Row], table: str, given: Columns) -> Header:
        """Takes rows up to and including the header."""
        top = []
        for _, names in itertools.islice((row for row in rows if row[1]), columns.HEADER_ROWS):
            if found := columns.find(names, given):
                plain = list(map(columns.plain, names))
                for twice in (names[at] for at in found.values() if plain.count(plain[at]) > 1):
                    raise UserError(f"{table} has two columns named {twice!r}. Rename one.")
                return cls(table, names, found)
            top.append(names)
        raise UserError(f"{table}: {columns.explain(top, given)}.")

    def cells(self, rows: Iterator[Row], faults: Faults) -> Iterator[Cells]:
        while run := list(itertools.islice(rows, RUN_MESSAGES)):
            if kept := [entry for entry in run if self._is_data(*entry, faults)]:
                lines, cells = zip(*kept)
                by_column = list(zip(*cells))
                wanted = {
                    role: pa.array(by_column[at], pa.string()) for role, at in self.found.items()
                }
                yield wanted | {"line": pa.array(np.fromiter(lines, np.int64))}

    def _is_data(self, line: int, row: list[str], faults: Faults) -> bool:
        """Pads a row that lacks only cells that it may do without."""
        width = len(self.names)
        if len(row) != width:
            if not any(map(str.strip, row)) or (len(row) == 1 and row[0].startswith("#")):
                return False
            needed = 1 + max(at for role, at in self.found.items() if role not in ("acts", "state"))
            if len(row) < needed or any(map(str.strip, row[width:])):
                faults.add(f"{self.table}, line {line}: it has {len(row)} fields, not {width}")
                return False
            row[:] = (row + [""] * width)[:width]
        return row != self.names  # Joined exports repeat it.
