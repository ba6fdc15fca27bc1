"""An input's labels in the order of its messages, and the keys or columns that they go under."""

import heapq
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from actwise.corpus.acts import Taxonomy
from actwise.corpus.block import INDEX_BITS
from actwise.corpus.options import ReadOptions
from actwise.corpus.provenance import ACT_MARKS, MODEL_LABELED, SCORES, STATE_MARK
from actwise.corpus.recognition import Input
from actwise.corpus.tables import columns
from actwise.errors import UserError
from actwise.storage import Location

FORMULA_STARTS = ("=", "+", "-", "@")
"""A spreadsheet takes a CSV cell that starts so for a formula."""


class AddedLabel(NamedTuple):
    address: int
    acts: list[str] | None
    scores: str | None
    """As JSON, as is the state."""
    state: str | None

    @property
    def record(self) -> int:
        return self.address >> INDEX_BITS

    @property
    def message(self) -> int:
        return self.address % (1 << INDEX_BITS)


class LabelFile(NamedTuple):
    """One job's labels for one input file, sorted by address."""

    file: Location
    batches: list[int]

    def labels(self) -> Iterator[AddedLabel]:
        with self.file.filesystem.open_input_file(self.file.path) as raw:
            for batch in map(pa.ipc.open_file(raw).get_batch, self.batches):
                yield from map(AddedLabel, *(column.to_pylist() for column in batch.columns))


class Keys(NamedTuple):
    acts: str
    scores: str
    mark: str
    state: str
    state_mark: str

    def fields(self, label: AddedLabel) -> dict[str, Any]:
        """What a message gains."""
        fields: dict[str, Any] = {}
        if label.acts:
            fields[self.acts] = label.acts
            if label.scores:
                fields[self.scores] = label.scores
            fields[self.mark] = MODEL_LABELED
        if label.state:
            fields |= {self.state: label.state, self.state_mark: MODEL_LABELED}
        return fields

    def cells(self, label: AddedLabel) -> dict[str, str]:
        """The same as text."""
        cells = self.fields(label)
        if label.acts:
            names = ", ".join(label.acts)
            cells[self.acts] = f"[{names}]" if names.startswith(FORMULA_STARTS) else names
        return cells


class Cursor:
    """Hands out labels as a writer passes through the records."""

    def __init__(self, labels: Iterator[AddedLabel]) -> None:
        self._labels, self._next = labels, next(labels, None)

    def until(self, record: int) -> list[AddedLabel]:
        """Those of this record, and of any before it that have not been asked for."""
        taken, end = [], record + 1 << INDEX_BITS
        while self._next and self._next.address < end:
            taken.append(self._next)
            self._next = next(self._labels, None)
        return taken


@dataclass(frozen=True)
class LabeledInput:
    input: Input
    options: ReadOptions
    read_columns: Mapping[str, str]
    """What the reader took for each role."""
    taxonomy: Taxonomy
    runs: Sequence[LabelFile] = ()
    has_scores: bool = False
    has_states: bool = False

    def cursor(self) -> Cursor:
        labels = [run.labels() for run in self.runs]
        # Jobs take records in order, but a table's rows by dialog.
        return Cursor(itertools.chain(*labels) if self.input.format else heapq.merge(*labels))

    def message_keys(self) -> Keys:
        """For messages that are objects."""
        acts, state = (
            self.read_columns.get(role, "").split(", ")[0]
            or getattr(self.options.columns, role)
            or role
            for role in ("acts", "state")
        )
        return Keys(acts, SCORES, ACT_MARKS[0], state, STATE_MARK)

    def column_keys(self, names: Sequence[str]) -> Keys:
        """For a table with these columns. None that holds anything else is written to."""

        def column(role: str, read: Sequence[str], *new_names: str) -> str:
            free = (name for name in new_names if not columns.named(name, names))
            if found := next(itertools.chain(read, free), None):
                return found
            raise UserError(
                f"{self.input.file.name}: the {role} would go into the column {new_names[0]!r}, "
                "which holds something else. Rename it."
            )

        given = self.options.columns
        marks = [name for name in self.read_columns.get("marks", "").split(", ") if name in names]
        states = columns.candidates("state", names, given)
        return Keys(
            column("acts", columns.candidates("acts", names, given), "acts"),
            column("scores", columns.named(SCORES, names), SCORES),
            column("marks", marks, *ACT_MARKS),
            column("states", states, "state", "dialog_state") if self.has_states else "",
            column("marks", columns.named(STATE_MARK, names), STATE_MARK),
        )

    def new_columns(self, keys: Keys, names: Sequence[str]) -> list[str]:
        wanted = [keys.acts, *[keys.scores] * self.has_scores, keys.mark]
        wanted += [keys.state, keys.state_mark] * self.has_states
        return [name for name in wanted if name not in names]
