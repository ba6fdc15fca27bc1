"""What reading found, for the summary and for the checks that need a whole file."""

from collections import Counter
from typing import Any

import msgspec

from actwise.corpus.dialog import Faults

_SPEAKERS_KEPT = 8


class FileLog(msgspec.Struct):
    columns: dict[str, str] = {}
    """The columns or keys that were read, by what they hold."""
    unread: set[str] = set()
    order: str = "as in the file"
    speakers: dict[str, dict[str, int]] = {}
    """The message counts of the commonest speakers on each side."""
    counts: dict[str, int] = {}
    """Tokens and unknown tokens, and dialogs by how their sides were told."""
    first_of_peers: str = ""
    """The place and the speakers of the first dialog that has no assistant and no user."""
    is_table: bool = False
    """Whether it is a table of turns, as opposed to a reply tree or records of dialogs."""
    expects_assistant: bool = False
    """Whether its columns are those of a help desk, or a flag names one of its speakers."""

    def count(self, **counts: int) -> None:
        for name, count in counts.items():
            self.counts[name] = self.counts.get(name, 0) + count

    def add_speakers(self, side: str, counts: dict[str, int]) -> None:
        merged = Counter(self.speakers.get(side)) + Counter(counts)
        self.speakers[side] = dict(merged.most_common(_SPEAKERS_KEPT))

    def merge(self, other: FileLog) -> None:
        self.columns |= other.columns
        self.unread |= other.unread
        self.count(**other.counts)
        for side, counts in other.speakers.items():
            self.add_speakers(side, counts)
        if other.order != FileLog().order:
            self.order = other.order
        self.first_of_peers = self.first_of_peers or other.first_of_peers
        self.is_table |= other.is_table
        self.expects_assistant |= other.expects_assistant


class ReadLog:
    """Each job keeps its own log, and the driver merges them."""

    def __init__(self, allowed_errors: int = 0) -> None:
        self.faults = Faults(allowed_errors)
        self.messages = Counter[str]()
        """How many messages were read, and how many were changed or left out for each reason."""
        self.used_flags: set[str] = set()
        """The flags that had an effect, such as `--assistant Ann`."""
        self.files: dict[str, FileLog] = {}

    def file(self, name: str) -> FileLog:
        if name not in self.files:
            self.files[name] = FileLog()
        return self.files[name]

    def to_json(self) -> Any:
        return msgspec.to_builtins([self.faults.found, self.messages, self.used_flags, self.files])

    def merge_json(self, other: Any) -> None:
        faults, messages, used_flags, files = other
        self.faults.add(*faults)
        self.messages.update(messages)
        self.used_flags.update(used_flags)
        for name, file in msgspec.convert(files, dict[str, FileLog]).items():
            self.file(name).merge(file)
