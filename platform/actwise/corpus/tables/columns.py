"""The usual names of a table's columns, and the columns that a header offers for each role."""

import csv
import functools
import re
from collections.abc import Collection, Sequence

from actwise.corpus.options import Columns, ReadOptions
from actwise.corpus.text.roles import plain_name

HEADER_ROWS = 30
"""How far down a header may be, under titles and notes."""
DELIMITERS = ",\t;|"
_WHO = "speaker|sender|author|participant|actor|user|from|interlocutor"
# Patterns of names in lower case without punctuation, the most telling first.
_USUAL = {
    "dialog": "dialog(ue)?id conversationid conv(o)?id chatid sessionid threadid ticketid dialog "
    "dialogue conversation session thread chat caseid ticket "
    "(transcript|call|interaction)id (dialog|dialogue|conversation|chat|ticket|case)(no|number) id",
    "speaker": f"speaker role ({_WHO})(role|type) sender author from participant interlocutor "
    f"party who direction ({_WHO})name user ({_WHO})id agent event",
    "text": "text utterance message content body (message|utterance)(text|body|content) sentence "
    "transcript plainbody bodytext msg parts comment",
    "acts": "acts act dialog(ue)?acts? da",
    "state": "dialog(ue)?state beliefstate state slots",
    "order": "turn turn(id|number|no|num|index|idx|count) (utt|utterance|message)(idx|index) order "
    "position sequence seq timestamp created(at|on|utc|date|time)? sent(at|on|date|time)? "
    "datetime (message|create|creation|absolute|start|event)(time|date|timestamp) "
    "(date|time)(created|sent) ts date time",
    "split": "split datasplit",
    "id": "tweetid commentid messageid postid id",
    "parent": "inresponsetotweetid parent(message)?id inreplytoid inreplyto replyto(message)?id "
    "replyto parent",
    "inbound": "(is)?inbound",
    "private": "(is)?(private|internal)(note)? isnote (is)?public visibility",
    "kind": "(message|part|event|content|item|comment)?(type|kind)",
    "weight": "weight",
}
_WRAPPER = re.compile(r"^(message|msg|data|payload|node|content|metadata)\.", re.IGNORECASE)
_ONE_DIALOG = "If each file is one dialog, pass --columns.dialog ''"


def candidates(role: str, names: Sequence[str], given: Columns) -> list[str]:
    """The columns that may hold this role, the likeliest first. A flag's are the only ones."""
    if (chosen := getattr(given, role, None)) is not None:
        return named(chosen, names) if chosen else []
    found = dict.fromkeys(name for name in names if role in _ranks(name))
    return sorted(found, key=lambda name: _ranks(name)[role])


def named(chosen: str, names: Sequence[str]) -> list[str]:
    """The column that a flag names, or the several that it joins by commas. Empty if one lacks."""
    by_plain = {plain_name(name): name for name in reversed(names)}
    if chosen in names:
        return [chosen]
    found = [by_plain.get(plain_name(part)) for part in chosen.split(",")]
    return [] if None in found else [name for name in found if name]


def is_header(names: Sequence[str], given: Columns) -> bool:
    return all(candidates(role, names, given) for role in ("text", "speaker"))


def is_positional(given: Columns) -> bool:
    """Whether the flags count columns from 1, which is how a table with no header is read."""
    return all(name and name.isdecimal() for name in (given.speaker, given.text))


def find_delimiter(head: str, options: ReadOptions) -> str | None:
    """The separator under which one of the first rows is a header."""
    rows = first_rows(head, options.delimiter)
    return next((mark for mark, row in rows if is_header(row, options.columns)), None)


def first_rows(head: str, delimiter: str | None = None) -> list[tuple[str, list[str]]]:
    """Each of the first lines under each possible separator."""
    lines = re.split(r"[\r\n]+", head[: 2**16], maxsplit=HEADER_ROWS)[:HEADER_ROWS]
    return [
        (mark, next(csv.reader([line], delimiter=mark, skipinitialspace=True), []))
        for line in lines
        for mark in delimiter or DELIMITERS
    ]


def explain(rows: Sequence[Sequence[str]], given: Columns, optional: Collection[str] = ()) -> str:
    """Why none of these rows is the header of a table of turns."""

    def roles_in(row: Sequence[str]) -> list[str]:
        return [role for role in _USUAL if candidates(role, row, given)]

    header = max(rows, key=lambda row: (len(roles_in(row)), len(row)), default=[])
    found = [*roles_in(header), *optional, "messages"]
    if asked := [f"'{name}'" for role, name in given if name and role not in found]:
        return f"it has no column {' or '.join(asked)}, only {listed(header)}"
    missing = [role for role in ("dialog", "speaker", "text") if role not in found]
    flags = ", ".join(f"--columns.{role}" for role in missing)
    advice = f"Name them with {flags}, or the format with --format"
    if "dialog" in missing:
        advice += f". {_ONE_DIALOG}"
    if "text" in missing and not optional:
        advice += ". With no header, count the columns: --columns.speaker 1 --columns.text 2"
    return (
        f"it is in no known format, and as a table it lacks a {' and a '.join(missing)} column "
        f"among {listed(header)}. {advice}"
    )


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:30]) for name in names[:16]) + (", ..." if len(names) > 16 else "")


@functools.lru_cache(maxsize=2**14)
def _ranks(name: str) -> dict[str, int]:
    """The roles for which this is a usual name, each with the place of its pattern."""
    spellings = {plain_name(name), plain_name(_unwrapped(name))}
    ranks: dict[str, int] = {}
    for role, patterns in _USUAL.items():
        for rank, pattern in enumerate(patterns.split()):
            if any(re.fullmatch(pattern, spelling) for spelling in spellings):
                ranks.setdefault(role, rank)
    return ranks


def _unwrapped(name: str) -> str:
    """`message.content.parts` is `parts`."""
    while _WRAPPER.match(name):
        name = name.partition(".")[2]
    return name
