"""Turns a table's rows into the columns that every table shares, and checks them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, distinct, flags
from actwise.corpus.dialog import SPLIT_NAMES
from actwise.corpus.log import ReadLog
from actwise.corpus.options import CorpusOptions
from actwise.corpus.recognition import Input
from actwise.corpus.records import Piece
from actwise.corpus.speakers import PERSON, PRIVATE_NOTE, plain_name
from actwise.corpus.tables import columns, mapping, sources
from actwise.corpus.tables.header import Rows
from actwise.corpus.tables.order import ORDER, TIME
from actwise.corpus.where import Where
from actwise.errors import UserError

_SPLITS = pa.array(list(SPLIT_NAMES)), pa.array(list(SPLIT_NAMES.values()), pa.uint8())
_TRUE = {"true", "t", "yes", "y", "1", "x", "wahr", "vrai", "verdadero"}
_FALSE = {"false", "f", "no", "n", "0", "falsch", "faux", "falso"}
_NO_VALUE = {"", "null", "none", "na", "nan", "-"}
_PRIVATE = {"private", "internal", "note", "privatenote", "internalnote", "whisper", "agentsonly"}
_PUBLIC = {"public", "external", "all", "everyone", "visible"}
_EVENTS = {"activity", "systemevent", "notification", "typing", "log"}


def read(inputs: Sequence[Input], options: CorpusOptions, log: ReadLog) -> Iterator[pa.RecordBatch]:
    """The rows of one file, or of the numbered parts of one table.

    The columns are speaker, text, acts, state, learn, split, part and line; then either id and
    parent, or dialog and those that give the order.
    """
    shapes: dict[tuple[str, ...], mapping.Mapping] = {}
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
        options: CorpusOptions,
        log: ReadLog,
        shapes: dict[tuple[str, ...], mapping.Mapping],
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

    def _log_columns(self, rows: Rows, roles: mapping.Mapping) -> None:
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
        file.expects_assistant |= mapping.is_help_desk(roles, self.options)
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

    def _batch(self, rows: Rows, roles: mapping.Mapping) -> pa.RecordBatch:
        run = _Run(rows, roles, self.input, self.log)
        is_wanted = np.ones(len(rows.lines), bool)
        for field in self.where.fields:
            (name, *_) = columns.named(field, rows.names) or [field]
            is_wanted &= self.where.keeps_rows(field, rows.column(name))
        if filtered := int((run.keep & ~is_wanted).sum()):
            self.log.messages.update(read=filtered, filtered=filtered)
        run.keep &= is_wanted
        cells = {
            "speaker": run.speakers(),
            "text": run.cells("text"),
            "acts": run.cells("acts", "\n"),
            "state": run.cells("state"),
            "learn": pc.invert(pc.is_in(run.cells("weight"), pa.array(["0", "0.0"]))),
            "split": run.splits(),
            "part": pa.repeat(pa.scalar(self.part, pa.uint32()), len(rows.lines)),
            "line": pa.array(rows.lines, pa.int64()),
        }
        if "parent" in roles:
            cells |= {role: run.ids(role, self.part) for role in ("id", "parent")}
        else:
            cells |= {"dialog": run.ids("dialog", self.part)} | run.order()
        batch = pa.record_batch(cells)
        return batch if run.keep.all() else batch.filter(run.keep)


class _Run:
    """One run of rows. `keep` loses the rows that are malformed."""

    def __init__(self, rows: Rows, roles: mapping.Mapping, input: Input, log: ReadLog) -> None:
        self.rows, self.roles, self.input, self.faults = rows, roles, input, log.faults
        self.trimmed = functools.cache(lambda name: pc.utf8_trim_whitespace(rows.column(name)))
        needed = [
            name for role in ("dialog", "id", "speaker", "order") for name in roles.get(role, ())
        ]
        is_complete = np.all([_is_filled(self.trimmed(name)) for name in needed], axis=0)
        # A message with no text is counted later. A blank row, or a line of totals, is no message.
        self.keep: Array = _is_filled(self.cells("text")) | is_complete

    def cells(self, role: str, separator: str = " ") -> pa.Array:
        found = [self.trimmed(name) for name in self.roles.get(role, ())]
        if len(found) > 1:
            return pc.binary_join_element_wise(*found, separator)
        return found[0] if found else pa.repeat("", len(self.rows.lines))

    def speakers(self) -> pa.Array:
        """With private notes and events under names that mark them as not speech."""
        speakers = _whole_numbers(self.cells("speaker"))
        for name in self.roles.get("inbound", ()):
            customers = pc.binary_join_element_wise("customer", speakers, PERSON)
            speakers = pc.if_else(self._has(name, _TRUE), customers, speakers)
            speakers = pc.if_else(self._has(name, _FALSE), "assistant", speakers)
        for name in self.roles.get("kind", ()):
            is_event = self._has(name, _EVENTS) | ~_is_filled(speakers)
            speakers = pc.if_else(is_event, "event", speakers)
            speakers = pc.if_else(self._has(name, _PRIVATE), PRIVATE_NOTE, speakers)
        for name in self.roles.get("private", ()):
            self._refuse(
                ~self._has(name, _TRUE | _FALSE | _PRIVATE | _PUBLIC | _NO_VALUE),
                f"{name!r} does not say whether the message is private. If that is not what the "
                "column means, pass --columns.private ''",
            )
            hidden = _FALSE if "public" in plain_name(name) else _TRUE
            speakers = pc.if_else(self._has(name, hidden | _PRIVATE), PRIVATE_NOTE, speakers)
        self._refuse(~_is_filled(speakers), "the speaker column is empty")
        return speakers

    def ids(self, role: str, part: int) -> pa.Array:
        """Ids belong to their sheet, and in nested JSON to their list of messages."""
        ids = []
        for name in self.roles.get(role, ()):
            cells = self.trimmed(name)
            if role != "parent":
                self._refuse(~_is_filled(cells), f"the {role} column is empty")
            if pc.any(pc.match_substring(cells, "+")).as_py():
                is_rounded = flags(pc.match_substring_regex(cells, r"^\d[.,]\d+[eE]\+\d+$"))
                self._refuse(
                    is_rounded, f"a spreadsheet has rounded the {role} id. Save ids as text"
                )
            ids.append(_whole_numbers(cells))
        if role != "dialog":  # Reddit gives a comment's id a prefix where it is the parent.
            ids = [
                pc.if_else(
                    pc.starts_with(ids[0], "t1_"), pc.binary_replace_slice(ids[0], 0, 3, ""), ids[0]
                )
            ]
        scope = [f"sheet {self.rows.sheet}"] if self.rows.sheet > 1 else []
        if "dialog" not in self.roles and (role == "dialog" or self.rows.dialogs is not None):
            scope += [f"part {part}"] if part else []
            scope.append(
                pa.repeat("1", len(self.keep)) if self.rows.dialogs is None else self.rows.dialogs
            )
        parts = [*scope, *ids]
        return parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, " / ")

    def order(self) -> dict[str, pa.Array]:
        for name in self.roles.get("order", ()):
            self._refuse(
                ~_is_filled(self.trimmed(name)),
                f"the order column {name!r} is empty. --columns.order '' keeps the file's order",
            )
        sorted_by = {ORDER + name: self.trimmed(name) for name in self.roles.get("order", ())}
        return sorted_by | {TIME + name: self.trimmed(name) for name in self.roles.get("time", ())}

    def splits(self) -> pa.Array:
        if "split" not in self.roles:
            return pa.repeat(pa.scalar(self.input.file.split, pa.uint8()), len(self.keep))
        splits = _SPLITS[1].take(pc.index_in(pc.utf8_lower(self.cells("split")), _SPLITS[0]))
        self._refuse(flags(splits.is_null()), "the split is not train, validation or test")
        return splits

    def _has(self, name: str, wanted: set[str]) -> Array:
        values, codes = distinct(_whole_numbers(self.trimmed(name)))
        found: Array = np.array([plain_name(value) in wanted for value in values], bool)[codes]
        return found

    def _refuse(self, wrong: Array, cause: str) -> None:
        for row in np.flatnonzero(wrong & self.keep):
            self.faults.add(f"{Piece(self.input).place(self.rows.lines[row])}: {cause}")
            self.keep[row] = False


def _is_filled(cells: pa.Array) -> Array:
    return flags(pc.not_equal(cells, ""))


def _whole_numbers(cells: pa.Array) -> pa.Array:
    """A column of whole numbers with gaps is often saved as floats."""
    if (
        not pc.any(pc.ends_with(cells, ".0")).as_py()
        and not pc.any(pc.ends_with(cells, ".00")).as_py()
    ):
        return cells
    return pc.replace_substring_regex(cells, r"^(\d+)\.0+$", r"\1")
