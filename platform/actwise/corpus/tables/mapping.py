"""Chooses the column for each role, from a table's names and its first rows."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from actwise.corpus import acts, provenance
from actwise.corpus.block import Array, distinct
from actwise.corpus.options import ReadOptions
from actwise.corpus.speakers import Speakers
from actwise.corpus.tables import columns, times
from actwise.corpus.tables.header import UNNAMED, Rows
from actwise.corpus.text.roles import Role, plain_name
from actwise.errors import UserError

ColumnRoles = dict[str, list[str]]
"""The columns of each role. `time` is a column that the order of the rows is checked against."""
_SAMPLE_ROWS = 2000
_SEARCHED_COLUMNS = 200
"""JSON objects whose keys are ids give a column for each id."""
_NOT_THE_SPEAKER = re.compile("^to|recipient|receiver|addressee|target|assign|next|prev|last")
_HELP_DESK = re.compile("agent|customer|client|staff|admin|assignee|ticket|isbot|outgoing|outbound")
_TURN_NUMBER = re.compile("utt(erance)?(id|no|number)|message(no|number)")
_NOT_WHEN_SAID = re.compile("updat|modif|edit|sync|export|load|delet|read|seen|clos|birth|expir")


def choose(rows: Rows, options: ReadOptions, is_named: bool) -> ColumnRoles:
    """The roles that give a table its shape. `is_named` says that the user named the very file."""
    given, own = options.columns, _own_names(rows)
    mapping = {
        role: columns.candidates(role, rows.names if getattr(given, role) else own, given)
        for role in ("text", "speaker", "dialog", "order", "id", "parent")
    }
    is_missing = any(getattr(given, role) and not found for role, found in mapping.items())
    if is_missing or not (mapping["text"] and mapping["speaker"]):
        optional = ["dialog"] if rows.dialogs is not None else []
        raise UserError(f"{rows.table}: {columns.explain([rows.names], given, optional)}.")
    for role in ("text", "speaker"):
        leaves = [name for name in mapping[role] if name not in rows.objects]
        mapping[role] = leaves or mapping[role]
    if given.speaker is None:
        mapping["speaker"] = [_speaker(rows, mapping, options)]
    if given.dialog is None:
        mapping["dialog"] = mapping["dialog"][:1] if rows.dialogs is None else []
    if given.order is None:
        mapping["order"] = _order(rows, mapping)
    for role in ("text", "id", "parent"):
        mapping[role] = mapping[role][:1]

    if _is_tree(rows, mapping, options):
        mapping["dialog"] = mapping["order"] = []
    else:
        mapping["id"] = mapping["parent"] = []
        if not mapping["order"] and given.order is None:
            mapping["time"] = _unnamed_time(rows, mapping)
        lacks_ids = not mapping["dialog"] and rows.dialogs is None and given.dialog != ""
        # An unread column may hold the dialog ids, so only a table without one is one dialog.
        if lacks_ids and (is_named or unread(rows, mapping | optional_roles(rows, options))):
            raise UserError(f"{rows.table}: {columns.explain([rows.names], given)}.")
    return {role: names for role, names in mapping.items() if names}


def optional_roles(rows: Rows, options: ReadOptions) -> ColumnRoles:
    """The roles that only some JSON records have, so each run of rows is searched for them."""
    given, own = options.columns, _own_names(rows)
    mapping = {
        role: columns.candidates(role, rows.names if getattr(given, role, None) else own, given)
        for role in ("acts", "state", "private", "kind", "inbound", "weight")
    }
    mapping["split"] = columns.candidates("split", rows.names, given)
    for role in ("acts", "state", "inbound", "weight", "split"):
        if not getattr(given, role, None):
            mapping[role] = mapping[role][:1]
    if mapping["acts"]:  # Further acts of a turn may follow in columns with no name.
        following = rows.names[rows.names.index(mapping["acts"][-1]) + 1 :]
        following = [name for name in following if name not in (*provenance.KEYS, "state")]
        if all(name.startswith(UNNAMED) for name in following):
            mapping["acts"] += following
    for role, names in (("marks", provenance.ACT_MARKS), ("state marks", [provenance.STATE_MARK])):
        found = (found for name in names for found in columns.named(name, own))
        mapping[role] = [name for name in found if is_marked(rows, name).any()]
    mapping["scores"] = columns.named(provenance.SCORES, own)
    return {role: names for role, names in mapping.items() if names}


def is_marked(rows: Rows, name: str) -> Array:
    """Which cells of a column say `model-labelled`."""
    values, codes = distinct(rows.column(name))
    marked: Array = np.array(list(map(provenance.is_mark, values)), bool)[codes]
    return marked


def unread(rows: Rows, mapping: ColumnRoles) -> list[str]:
    read = {name for names in mapping.values() for name in names}
    return [
        name
        for name in rows.names
        if name not in read
        and name not in rows.objects
        and not any(name.startswith(f"{parent}.") for parent in read)
        and (not name.startswith(UNNAMED) or _sample(rows, name))
    ]


def check_for_acts(rows: Rows, names: Sequence[str]) -> None:
    """Refuse to leave a column unread that, by its name or its values, holds the acts."""
    for name in names[:_SEARCHED_COLUMNS]:
        if name not in rows.inherited and acts.look_like_acts(name, _sample(rows, name)):
            raise UserError(f"{rows.table}: {acts.unread_acts_advice(name)}.")


def is_help_desk(mapping: ColumnRoles, unread_names: Sequence[str], options: ReadOptions) -> bool:
    """Whether the columns suggest agents and customers, even if no speaker's name does."""
    if "parent" in mapping:
        return False
    dialog = "" if options.columns.dialog else plain_name("".join(mapping.get("dialog", ())))
    has_tickets = dialog.startswith(("ticket", "case"))
    has_ids = options.columns.speaker is None and plain_name(mapping["speaker"][0]).endswith("id")
    has_sides = any(_HELP_DESK.search(plain_name(name)) for name in unread_names)
    return has_tickets or has_ids or has_sides or "private" in mapping


def _speaker(rows: Rows, mapping: ColumnRoles, options: ReadOptions) -> str:
    """A column of roles comes before one of names or ids."""

    def sides_in(name: str) -> int:
        roles = set(Speakers(rows.column(name)[:_SAMPLE_ROWS], options).role_of_name.tolist())
        named = len(roles & {Role.NAMED_ASSISTANT, Role.NAMED_USER})
        return 3 * named + len(roles & {Role.USUAL_ASSISTANT, Role.USUAL_USER})

    best = max(mapping["speaker"], key=sides_in)
    if sides_in(best) or optional_roles(rows, options).get("inbound"):
        return best
    for name in _own_names(rows):
        is_taken = any(name in names for names in mapping.values())
        is_free = not is_taken and not _NOT_THE_SPEAKER.search(plain_name(name))
        if is_free and sides_in(name) >= 2:
            raise UserError(
                f"{rows.table}: the column {best!r} does not tell the assistant from the user, "
                f"and {name!r} seems to. Choose one with --columns.speaker."
            )
    return best


def _order(rows: Rows, mapping: ColumnRoles) -> list[str]:
    found = [name for name in mapping["order"] if _sample(rows, name)]
    if not found:
        numbers = (name for name in _own_names(rows) if _TURN_NUMBER.fullmatch(plain_name(name)))
        return [name for name in numbers if "".join(_sample(rows, name)).isdecimal()][:1]
    dates = [name for name in found if plain_name(name) == "date"]
    # An `order` that is the same throughout a dialog is something that the customer bought.
    best = next((name for name in found if _varies_in_dialogs(rows, mapping, name)), found[0])
    clocks = [name for name in found if times.is_clock(pa.array(_sample(rows, name)))]
    return dates[:1] + clocks[:1] if dates and clocks and best in (*dates, *clocks) else [best]


def _varies_in_dialogs(rows: Rows, mapping: ColumnRoles, name: str) -> bool:
    dialogs = _dialog_ids(rows, mapping) or [""] * _SAMPLE_ROWS
    pairs = set(zip(dialogs, rows.column(name)[:_SAMPLE_ROWS].to_pylist()))
    return len(pairs) > len({dialog for dialog, _ in pairs})


def _dialog_ids(rows: Rows, mapping: ColumnRoles) -> list[str]:
    """Those of the first rows, or none if the table has no dialog column."""
    column = rows.column(mapping["dialog"][0]) if mapping["dialog"] else rows.dialogs
    return [] if column is None else column[:_SAMPLE_ROWS].to_pylist()


def _unnamed_time(rows: Rows, mapping: ColumnRoles) -> list[str]:
    """A column of times under a name that is not a usual one."""
    for name in unread(rows, mapping)[:_SEARCHED_COLUMNS]:
        if name not in rows.inherited and not _NOT_WHEN_SAID.search(plain_name(name)):
            sample = _sample(rows, name)[:20]
            if sample and all(map(times.looks_like_time, sample)):
                return [name]
    return []


def _is_tree(rows: Rows, mapping: ColumnRoles, options: ReadOptions) -> bool:
    """With a dialog column too, it is a tree only if all but a dialog's first row have a parent."""
    given = options.columns
    if given.parent and not mapping["id"]:
        raise UserError(f"{rows.table}: a reply tree needs its message ids as --columns.id.")
    if not (mapping["id"] and mapping["parent"]) or (given.dialog and not given.parent):
        return False
    dialogs = _dialog_ids(rows, mapping)
    if given.parent or not dialogs or mapping["dialog"] == mapping["id"]:
        return True
    later_rows = len(dialogs) - len(set(dialogs))
    with_parent = len(_sample(rows, mapping["parent"][0]))
    if later_rows / 2 < with_parent < later_rows:
        raise UserError(
            f"{rows.table}: most rows, but not all, name the message that they reply to. Pass "
            f"--columns.parent {mapping['parent'][0]!r} to read it as a reply tree, or "
            "--columns.parent '' to read each dialog's rows in order."
        )
    return with_parent >= max(later_rows, 1)


def _own_names(rows: Rows) -> list[str]:
    return [name for name in rows.names if name not in rows.inherited]


def _sample(rows: Rows, name: str) -> list[str]:
    """The filled cells among a column's first."""
    return [cell for cell in map(str.strip, rows.column(name)[:_SAMPLE_ROWS].to_pylist()) if cell]
