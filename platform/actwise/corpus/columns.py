"""Finds a table's header, and what each of its columns holds."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence

from actwise.corpus.options import Columns, CorpusOptions

HEADER_ROWS = 30
"""How far down a header may be, under titles and notes."""
_DELIMITERS = ",\t;|"
_USUAL = {
    "dialog": "dialogid dialogueid conversationid convid chatid sessionid threadid ticketid dialog "
    "dialogue conversation session thread chat caseid ticket id",
    "speaker": "speaker role speakerrole sendertype sender author authorid from speakerid "
    "participant party who username user userid agent",
    "text": "text utterance message content body messagetext utterancetext sentence transcript",
    "acts": "acts act dialogacts dialogact dialogueacts dialogueact da",
    "state": "dialogstate dialoguestate beliefstate state slots",
    "order": "turn turnid turnnumber turnno turnindex turnidx uttidx utteranceidx order position "
    "sequence seq timestamp createdat sentat datetime",
    "split": "split datasplit",
    "id": "tweetid commentid messageid postid id",
    "parent": "inresponsetotweetid parentid inreplytoid inreplyto replytoid replyto parent",
    "inbound": "inbound",
}
_TURNS, _TREE = ("dialog", "speaker", "text"), ("id", "parent", "speaker", "text")


def find(header: Sequence[str], given: Columns) -> dict[str, int] | None:
    """The index of each column to read, or None if this is not the header of a table of turns."""
    found = _present(header, given)
    is_tree = all(role in found for role in _TREE) and not given.dialog
    for unused in ("dialog", "order") if is_tree else ("id", "parent", "inbound"):
        found.pop(unused, None)
    asked = [role for role, name in given if name]
    return (
        found if all(role in found for role in (*(_TREE if is_tree else _TURNS), *asked)) else None
    )


def find_delimiter(head: str, options: CorpusOptions) -> str | None:
    rows = first_rows(head)
    return next((mark for mark, row in rows if find(row, options.columns)), None)


def explain(rows: Sequence[Sequence[str]], given: Columns) -> str:
    """Why none of these rows is a header."""
    header = max(rows, key=lambda row: (len(_present(row, given)), len(row)), default=[])
    found = _present(header, given)
    asked = [f"'{name}'" for role, name in given if name and role not in found]
    missing = [role for role in _TURNS if role not in found]
    if asked:
        return f"it has no column {' or '.join(asked)}, only {listed(header)}"
    flags = ", ".join(f"--columns.{role}" for role in missing)
    return (
        f"it is in no known format, and as a table it lacks a {' and a '.join(missing)} column "
        f"among {listed(header)}. Name them with {flags}, or the format with --format"
    )


def explain_text(head: str, options: CorpusOptions) -> str:
    return explain([row for _, row in first_rows(head)], options.columns)


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:12]) + (", ..." if len(names) > 12 else "")


def plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def _present(header: Sequence[str], given: Columns) -> dict[str, int]:
    names = [plain(name) for name in header]
    found = {}
    for role, usual in _USUAL.items():
        chosen = getattr(given, role, None)
        if chosen and chosen in header:
            found[role] = header.index(chosen)
            continue
        wanted = usual.split() if chosen is None else plain(chosen).split()
        if name := next((name for name in wanted if name in names), None):
            found[role] = names.index(name)
    return found


def first_rows(head: str) -> list[tuple[str, list[str]]]:
    lines = re.split(r"[\r\n]+", head[: 2**16], maxsplit=HEADER_ROWS)[:HEADER_ROWS]
    return [
        (mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))
        for line in lines
        for mark in _DELIMITERS
    ]
