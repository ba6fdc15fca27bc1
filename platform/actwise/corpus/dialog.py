"""What readers produce, and how they report a record that they cannot read."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from actwise.errors import UserError

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], 0),
    **dict.fromkeys(["valid", "validation", "validate", "val", "dev"], 1),
    **dict.fromkeys(["test", "testing"], 2),
}
_ARGUMENTS = re.compile(r"(?<=\w)\((?:[^()]|\([^()]*\))*+\)?")


NOTES = ("persona", "knowledge", "chosen", "entailment", "contradiction")
"""A persona's facts, and candidate knowledge, hold from their turn on until others are given.
The knowledge that a person chose, and a hypothesis's relation to its premise, are of one turn."""


class Message(Struct, gc=False):
    speaker: str
    text: str
    acts: Sequence[str] | None = None
    """In the corpus's own names. None or empty is unlabelled."""
    learn: bool = True
    """False keeps the message as context only."""
    notes: list[tuple[int, str]] | None = None
    """What comes with it, each as its index in NOTES and its text."""
    state: str | None = None
    """What the user wants so far, as JSON or as `slot=value; slot=value`."""
    mentions: str | None = None
    """A JSON list of `Mention`s."""
    acts_by_model: bool = False
    state_by_model: bool = False


class Mention(NamedTuple):
    """An act of a message, with a slot and the value as the message spells it. Any may be empty."""

    act: str
    slot: str = ""
    value: str = ""


def noted(messages: list[Message], **notes: Sequence[str]) -> list[Message]:
    """The messages, with the notes given to the first that has words and is no system prompt."""
    for first in (m for m in messages if m.text.strip() and m.speaker.lower() != "system"):
        new = [(NOTES.index(kind), text) for kind, texts in notes.items() for text in texts]
        first.notes = [*(first.notes or ()), *new] or None
        break
    return messages


class Dialog(Struct, gc=False):
    messages: list[Message]
    split: str | None = None
    """Left out, the file's name or folder decides."""
    mapping: str | None = None
    """The act mapping, where it is not the format's."""
    thread: str | None = None
    """Dialogs of one thread share turns, so they are held out together."""
    line: int = 0
    id: str | None = None
    record: int = 0
    """Its record's number in the file, where that is not the line."""


class Pair(Struct, gc=False):
    """One example of a format that repeats the context on every line."""

    turns: list[str]
    """The context, then the reply."""
    acts: Sequence[str] | None = None
    learn: Sequence[int] | None = None
    """The turns to predict, where that is not just the last."""


class Malformed(ValueError):
    """A record that cannot be read. The message gives the cause; the place is added later."""


@dataclass
class Faults:
    """The malformed records of one job."""

    allowed: int
    found: list[str] = field(default_factory=list)

    def add(self, *faults: str) -> None:
        self.found += faults
        if len(self.found) > self.allowed:
            beyond = f" That is more than {self.allowed} malformed records." if self.allowed else ""
            raise UserError(
                f"{self.found[self.allowed]}.{beyond} Correct it, or pass over up to N such "
                "records with --allow_errors N."
            )


@functools.lru_cache(maxsize=2**12)
def split_acts(cell: str) -> list[str]:
    """The names in `request, select`, `['request', 'select']` or `request(day;time)`."""
    names = re.split(r"[,;|\n]", _ARGUMENTS.sub("", cell))
    return [name for spelt in names if (name := spelt.strip("[]{}'\" \t\r"))]


def split_code(name: str) -> int:
    try:
        return SPLIT_NAMES[name.strip().lower()]
    except KeyError:
        raise Malformed(f"the split {name[:40]!r} is not train, validation or test") from None
