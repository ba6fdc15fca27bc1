"""Reads and checks the cells of one run of rows: speakers, ids, order and splits."""

import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, distinct, flags
from actwise.corpus.dialog import SPLIT_NAMES, split_acts
from actwise.corpus.log import ReadLog
from actwise.corpus.provenance import is_corrected
from actwise.corpus.recognition import Input
from actwise.corpus.records import Partition
from actwise.corpus.tables import mapping
from actwise.corpus.tables.header import Rows
from actwise.corpus.tables.order import ORDER, TIME
from actwise.corpus.text.roles import PERSON, PRIVATE_NOTE, plain_name

_SPLITS = pa.array(list(SPLIT_NAMES)), pa.array(list(SPLIT_NAMES.values()), pa.uint8())
_TRUE = {"true", "t", "yes", "y", "1", "x", "wahr", "vrai", "verdadero"}
_FALSE = {"false", "f", "no", "n", "0", "falsch", "faux", "falso"}
_NO_VALUE = {"", "null", "none", "na", "nan", "-"}
_PRIVATE = {"private", "internal", "note", "privatenote", "internalnote", "whisper", "agentsonly"}
_PUBLIC = {"public", "external", "all", "everyone", "visible"}
_EVENTS = {"activity", "event", "systemevent", "notification", "typing", "log"}


class Cells:
    """One run of rows. `keep` loses the rows that are malformed."""

    def __init__(self, rows: Rows, roles: mapping.ColumnRoles, input: Input, log: ReadLog) -> None:
        self.rows, self.roles, self.input, self.faults = rows, roles, input, log.faults
        self.trimmed = functools.cache(lambda name: pc.utf8_trim_whitespace(rows.column(name)))
        needed = [
            name for role in ("dialog", "id", "speaker", "order") for name in roles.get(role, ())
        ]
        is_complete = np.all([_is_filled(self.trimmed(name)) for name in needed], axis=0)
        # A message with no text is counted later. A blank row, or a line of totals, is no message.
        self.keep: Array = _is_filled(self.joined("text")) | is_complete

    def joined(self, role: str, separator: str = " ") -> pa.Array:
        found = [self.trimmed(name) for name in self.roles.get(role, ())]
        if len(found) > 1:
            return pc.binary_join_element_wise(*found, separator)
        return found[0] if found else pa.repeat("", len(self.rows.lines))

    def speakers(self) -> pa.Array:
        """With private notes and events under names that mark them as not speech."""
        speakers = _whole_numbers(self.joined("speaker"))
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

    def marked(self, role: str) -> Array:
        marked = np.zeros(len(self.keep), bool)
        for name in self.roles.get(role, ()):
            marked |= mapping.is_marked(self.rows, name)
        return marked

    def acts_by_model(self, acts: pa.Array) -> Array:
        by_model = self.marked("marks")
        if by_model.any():
            cells = (
                column.filter(by_model).to_pylist() for column in (acts, self.joined("scores"))
            )
            by_model[by_model] = [
                not is_corrected(split_acts(names), scores) for names, scores in zip(*cells)
            ]
        return by_model

    def dialog_ids(self, part: int) -> pa.Array:
        """With no dialog column, each list of nested JSON is a dialog, or else each file."""
        if "dialog" in self.roles:
            return self._within_sheet([self._ids("dialog", name) for name in self.roles["dialog"]])
        file = pa.repeat(str(part + 1), len(self.keep))
        return self._within_sheet(
            [file] if self.rows.dialogs is None else [file, self.rows.dialogs]
        )

    def message_ids(self, role: str) -> pa.Array:
        """A reply tree's `id` or `parent`. In nested JSON they belong to their list of messages."""
        ids = self._ids(role, self.roles[role][0])
        # Reddit gives a comment's id this prefix where it is the parent.
        ids = pc.if_else(pc.starts_with(ids, "t1_"), pc.binary_replace_slice(ids, 0, 3, ""), ids)
        return self._within_sheet([ids] if self.rows.dialogs is None else [self.rows.dialogs, ids])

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
        splits = _SPLITS[1].take(pc.index_in(pc.utf8_lower(self.joined("split")), _SPLITS[0]))
        self._refuse(flags(splits.is_null()), "the split is not train, validation or test")
        return splits

    def _ids(self, role: str, name: str) -> pa.Array:
        cells = self.trimmed(name)
        if role != "parent":
            self._refuse(~_is_filled(cells), f"the {role} column is empty")
        if pc.match_substring(cells, "+").true_count:
            is_rounded = flags(pc.match_substring_regex(cells, r"^\d[.,]\d+[eE]\+\d+$"))
            self._refuse(is_rounded, f"a spreadsheet has rounded the {role} id. Save ids as text")
        return _whole_numbers(cells)

    def _within_sheet(self, ids: list[pa.Array]) -> pa.Array:
        sheet = [f"sheet {self.rows.sheet}"] if self.rows.sheet > 1 else []
        return pc.binary_join_element_wise(*sheet, *ids, " / ")

    def _has(self, name: str, wanted: set[str]) -> Array:
        values, codes = distinct(_whole_numbers(self.trimmed(name)))
        found: Array = np.array([plain_name(value) in wanted for value in values], bool)[codes]
        return found

    def _refuse(self, wrong: Array, cause: str) -> None:
        for row in np.flatnonzero(wrong & self.keep):
            self.faults.add(f"{Partition(self.input).place(self.rows.lines[row])}: {cause}")
            self.keep[row] = False


def _is_filled(cells: pa.Array) -> Array:
    return flags(pc.not_equal(cells, ""))


def _whole_numbers(cells: pa.Array) -> pa.Array:
    """A column of whole numbers with gaps is often saved as floats."""
    if not any(pc.ends_with(cells, ending).true_count for ending in (".0", ".00")):
        return cells
    return pc.replace_substring_regex(cells, r"^(\d+)\.0+$", r"\1")
