"""Puts a table's rows into dialogs in the order spoken, and refuses an order that is a guess."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, flags
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.tables import times
from actwise.errors import UserError

ORDER, TIME = "order:", "time:"
"""Prefixes of the columns that rows are sorted by, and of one that they are checked against."""
_KEEP_ROWS = "keep the order of the rows with --columns.order ''"
_LARGEST_TURN_NUMBER = 10**8
"""Larger numbers are times since 1970."""


@dataclass(frozen=True)
class Ordered:
    rows: Array
    """The rows in spoken order, dialog after dialog."""
    sizes: Array
    repeats: dict[int, list[int]]
    """For a row in `rows`, the rows left out because they repeat its message."""
    description: str


def in_spoken_order(
    table: pa.RecordBatch, place: Callable[[int], str], options: ReadOptions, log: ReadLog
) -> Ordered:
    ids = pc.dictionary_encode(table["dialog"]).indices.to_numpy().astype(np.int64)
    # Corpora often number each split's dialogs afresh.
    dialogs = pc.dictionary_encode(ids << 2 | table["split"].to_numpy()).indices.to_numpy()
    in_file = np.argsort(dialogs, kind="stable")
    description = "as in the file"
    if options.newest_first:
        in_file = len(dialogs) - 1 - np.argsort(dialogs[::-1], kind="stable")
        description = "from the last row to the first"
    log.used_flags.add("--newest_first")
    columns = [name for name in table.schema.names if name.startswith((ORDER, TIME))]
    sorter = _Sorter(table, place, options, dialogs, in_file, columns)
    if columns and columns[0].startswith(ORDER):
        if any(times.has_short_dates(table[column]) for column in columns):
            log.used_flags.add("--day_first")
        return sorter.sort()
    if columns:
        sorter.check_file_order()
    return Ordered(in_file, np.bincount(dialogs), {}, description)


@dataclass(frozen=True)
class _Sorter:
    table: pa.RecordBatch
    place: Callable[[int], str]
    options: ReadOptions
    dialogs: Array
    in_file: Array
    """The rows dialog after dialog, each dialog's in the order of the file."""
    columns: list[str]

    @property
    def name(self) -> str:
        return ",".join(column.partition(":")[2] for column in self.columns)

    def check_file_order(self) -> None:
        """A column of times with no usual name does not sort the rows, but may contradict them."""
        filled = self.in_file[flags(pc.not_equal(self.table[self.columns[0]], ""))[self.in_file]]
        try:
            readings = times.readings(self.table[self.columns[0]].take(filled), None)
        except times.NotATime:
            return
        same_dialog = np.diff(self.dialogs[filled]) == 0
        goes_back = [same_dialog & (values[1:] < values[:-1]) for values in readings]
        if all(found.any() for found in goes_back):
            raise UserError(
                f"{self.place(filled[1:][goes_back[0]][0])}: the rows are not in the order of the "
                f"times in {self.name!r}. Sort by them with --columns.order {self.name!r}, or "
                f"{_KEEP_ROWS}."
            )

    def sort(self) -> Ordered:
        keys = [self._key(column) for column in self.columns]
        sort_keys = [key[self.in_file] for key in (*reversed(keys), self.dialogs)]
        rows = self.in_file[np.lexsort(sort_keys)]
        is_tie = self._ties(rows, keys)
        is_numbered = keys[0].dtype.kind in "if" and keys[0].max() < _LARGEST_TURN_NUMBER
        is_numbered = is_numbered and not times.is_clock(self.table[self.columns[0]])
        repeats: dict[int, list[int]] = {}
        if is_tie.any():
            rows, repeats = self._without_repeats(rows, is_tie, is_numbered)
            is_tie = self._ties(rows, keys)
            if is_tie.any() and self.options.newest_first is None and self._runs_backwards(keys):
                raise UserError(
                    f"{self.place(rows[is_tie][0])}: the file lists later turns first, and this "
                    f"row has the same {self.name} as another. Pass --newest_first if such rows "
                    "are newest first too, or --no-newest_first if they are not."
                )
            if is_numbered or self.options.columns.order is None:
                self._check_ties(rows, is_tie, is_numbered)
        return Ordered(rows, np.bincount(self.dialogs[rows]), repeats, f"by {self.name}")

    def _key(self, column: str) -> Array:
        cells = self.table[column]
        try:
            key, *other_reading = times.readings(cells, self.options.day_first)
        except times.NotATime as error:
            raise UserError(
                f"{self.place(error.row)}: turns cannot be ordered by "
                f"{cells[error.row].as_py()[:40]!r}, as {self.name!r} must be all numbers or all "
                f"times. Name another column with --columns.order, or {_KEEP_ROWS}."
            ) from None
        for other in other_reading:
            rows, other_rows = (np.lexsort([values, self.dialogs]) for values in (key, other))
            for row in rows[rows != other_rows][:1]:
                raise UserError(
                    f"{self.place(row)}: the order of the turns depends on whether "
                    f"{cells[row].as_py()!r} has the day or the month first. Pass --day_first or "
                    "--no-day_first."
                )
        if len(self.columns) == 1 and times.is_clock(cells):
            steps = np.diff(key[self.in_file])
            is_jump = (np.diff(self.dialogs[self.in_file]) == 0) & (
                abs(steps) > times.DAY_SECONDS / 2
            )
            for row in self.in_file[1:][is_jump][:1]:
                raise UserError(
                    f"{self.place(row)}: {self.name!r} has no date, and this dialog may pass "
                    f"midnight. Pass --columns.order DATE,TIME, or {_KEEP_ROWS}."
                )
        return key

    def _runs_backwards(self, keys: list[Array]) -> bool:
        undecided, goes_back = np.diff(self.dialogs[self.in_file]) == 0, False
        for key in keys:
            values = key[self.in_file]
            if (undecided & (values[1:] > values[:-1])).any():
                return False
            goes_back |= bool((undecided & (values[1:] < values[:-1])).any())
            undecided &= values[1:] == values[:-1]
        return goes_back

    def _ties(self, rows: Array, keys: list[Array]) -> Array:
        """Whether each row has the place of the row before it."""
        is_tie = np.append(False, np.diff(self.dialogs[rows]) == 0)
        for key in keys:
            is_tie[1:] &= key[rows[1:]] == key[rows[:-1]]
        return is_tie

    def _without_repeats(
        self, rows: Array, is_tie: Array, is_numbered: bool
    ) -> tuple[Array, dict[int, list[int]]]:
        """Leave out rows that repeat a message at its own place, as one for each annotator does."""
        tied = np.flatnonzero(is_tie | np.append(is_tie[1:], False))
        speakers, texts = (self.table[name].take(rows[tied]) for name in ("speaker", "text"))
        messages = pc.dictionary_encode(pc.binary_join_element_wise(speakers, texts, "\n"))
        codes = messages.indices.to_numpy().astype(np.int64)
        starts_group = ~is_tie[tied]
        if not is_numbered:  # Within one minute or day, someone may well say "yes" twice.
            starts_group |= np.diff(codes, prepend=-1) != 0
        keys = np.cumsum(starts_group) << 32 | codes
        _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
        originals = tied[firsts[groups]]
        is_repeat = originals != tied
        repeats: dict[int, list[int]] = {}
        for original, repeat in zip(rows[originals[is_repeat]], rows[tied[is_repeat]]):
            repeats.setdefault(int(original), []).append(int(repeat))
        return np.delete(rows, tied[is_repeat]), repeats

    def _check_ties(self, rows: Array, is_tie: Array, is_numbered: bool) -> None:
        """Rows that share a place keep the file's order, if they stand together in the file."""
        in_file = self.in_file
        is_kept = np.zeros(len(in_file), bool)
        is_kept[rows] = True
        rank = np.zeros(len(in_file), np.int64)
        rank[in_file] = np.cumsum(is_kept[in_file])
        for at in np.flatnonzero(is_tie[1:] & (np.diff(rank[rows]) != 1))[:1]:
            value = self.table[self.columns[0]][rows[at]].as_py()
            restart = (
                "If ids restart, join the columns that tell dialogs apart: --columns.dialog A,B. "
            )
            raise UserError(
                f"{self.place(rows[at + 1])}: another message of this dialog, on line "
                f"{self.table['line'][rows[at]]}, also has the {self.name} {value[:40]!r}. "
                f"{restart if is_numbered else ''}To settle the order, add a column with "
                f"--columns.order '{self.name},COLUMN', or {_KEEP_ROWS}."
            )
