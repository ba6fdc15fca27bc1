"""Turns a table's rows into the columns that every table shares."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.recognition import Input
from actwise.corpus.tables import columns, mapping, sources
from actwise.corpus.tables.cells import Cells
from actwise.corpus.tables.header import Rows
from actwise.corpus.where import Where
from actwise.errors import UserError


def read(inputs: Sequence[Input], options: ReadOptions, log: ReadLog) -> Iterator[pa.RecordBatch]:
    """The rows of one file, or of the numbered parts of one table.

    The columns are a message's own, and split, part and line; then either id and parent, or dialog
    and those that give the order.
    """
    shapes: dict[tuple[str, ...], mapping.ColumnRoles] = {}
    schema = None
    for part, input in enumerate(inputs):
        for batch in _FileReader(input, part, options, log, shapes).batches():
            if not batch.schema.equals(schema := schema or batch.schema):
                raise UserError(
                    f"{input.file.name}: the sheets or parts of one table have different columns. "
                    "Save them as separate files."
                )
            yield batch


class _FileReader:
    def __init__(
        self,
        input: Input,
        part: int,
        options: ReadOptions,
        log: ReadLog,
        shapes: dict[tuple[str, ...], mapping.ColumnRoles],
    ) -> None:
        self.input, self.part, self.options, self.log = input, part, options, log
        self.shapes = shapes
        """The columns chosen for each header, so that all parts of a table are read alike."""
        self.where = Where(options.where, log)
        self.file_log = log.file(input.file.name)
        self.names: dict[str, None] = {}

    def batches(self) -> Iterator[pa.RecordBatch]:
        shape, sheet = {}, None
        for rows in sources.read(self.input, self.options, self.log):
            if rows.sheet != sheet:
                sheet, header = rows.sheet, tuple(rows.names)
                if header not in self.shapes:
                    self.shapes[header] = mapping.choose(rows, self.options, self.input.file.named)
                shape = self.shapes[header]
            roles = mapping.optional_roles(rows, self.options) | shape
            if not self.names.keys() >= set(rows.names):
                self._log_columns(rows, roles)
            if not rows.may_gain_columns:
                self._check_asked_columns()
            yield self._batch(rows, roles)
        self._check_asked_columns()

    def _log_columns(self, rows: Rows, roles: mapping.ColumnRoles) -> None:
        given, file = self.options.columns, self.file_log
        filters = [name for field in self.where.fields for name in columns.named(field, rows.names)]
        shown = roles | {"where": filters, "messages": [self.input.messages_path or ""]}
        unread = mapping.unread(rows, shown)
        if "acts" not in roles and given.acts is None:
            mapping.check_for_acts(rows, [name for name in unread if name not in self.names])
        self.names |= dict.fromkeys(rows.names)
        file.columns |= {role: ", ".join(names) for role, names in shown.items() if any(names)}
        file.unread.update(unread)
        file.is_table = "parent" not in roles
        file.expects_assistant |= mapping.is_help_desk(roles, unread, self.options)
        self.log.used_flags.update(
            f"--columns.{role} {name}" for role, name in given if role in file.columns
        )

    def _check_asked_columns(self) -> None:
        names = list(self.names)
        asked = [name for role, name in self.options.columns if name and role != "messages"]
        for name in (*asked, *self.where.fields):
            if names and not columns.named(name, names):
                raise UserError(
                    f"{self.input.file.name}: it has no column {name!r}, only "
                    f"{columns.listed(names)}."
                )

    def _batch(self, rows: Rows, roles: mapping.ColumnRoles) -> pa.RecordBatch:
        run = Cells(rows, roles, self.input, self.log)
        is_wanted = np.ones(len(rows.lines), bool)
        for field in self.where.fields:
            (name, *_) = columns.named(field, rows.names) or [field]
            is_wanted &= self.where.keeps_rows(field, rows.column(name))
        if filtered := int((run.keep & ~is_wanted).sum()):
            self.log.messages.update(read=filtered, filtered=filtered)
        run.keep &= is_wanted
        cells = {
            "speaker": run.speakers(),
            "text": run.joined("text"),
            "acts": (acts := run.joined("acts", "\n")),
            "state": run.joined("state"),
            "acts_by_model": run.acts_by_model(acts),
            "state_by_model": run.marked("state marks"),
            "address": rows.addresses,
            "learn": pc.invert(pc.is_in(run.joined("weight"), pa.array(["0", "0.0"]))),
            "split": run.splits(),
            "part": pa.repeat(pa.scalar(self.part, pa.uint32()), len(rows.lines)),
            "line": pa.array(rows.lines, pa.int64()),
        }
        if "parent" in roles:
            cells |= {role: run.message_ids(role) for role in ("id", "parent")}
        else:
            cells |= {"dialog": run.dialog_ids(self.part)} | run.order()
        batch = pa.record_batch(cells)
        return batch if run.keep.all() else batch.filter(run.keep)
