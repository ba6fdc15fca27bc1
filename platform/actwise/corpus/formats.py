"""The register of formats, and what a reader is told about the record in its hands."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from actwise.corpus import limits
from actwise.corpus.dialog import Dialog, Pair
from actwise.corpus.io.files import BOM, File
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.errors import UserError
from actwise.storage import Location


@dataclass
class Origin:
    file: File
    options: ReadOptions = field(default_factory=ReadOptions)
    log: ReadLog = field(default_factory=ReadLog)
    line: int = 0
    record: int = 0
    """The record's number: its line or row, or its place in a JSON document."""
    key: str = ""
    """The record's name, in a JSON object of named dialogs."""
    _read: dict[tuple[str, ...], Any] = field(default_factory=dict)

    def near(self, path: str) -> Location:
        """A place relative to this file's folder."""
        here = self.file.location
        target = posixpath.normpath(f"{here.path}/../{path}")
        return Location(target) if here.is_local else _remote(here, target)

    def beside[T](self, parse: Callable[[bytes], T], *paths: str) -> T | None:
        """The first of these files that exists, relative to this one, parsed once."""
        if paths not in self._read:
            self._read[paths] = None
            for path in (path + ending for path in paths for ending in ("", ".gz")):
                at = self.near(path)
                if at.info().is_file:
                    with File(at, str(at), path, at.info().size).open() as stream:
                        content = stream.read(limits.DOCUMENT_BYTES).removeprefix(BOM)
                    try:
                        self._read[paths] = parse(content)
                    except ValueError as error:
                        raise UserError(f"{path}, beside {self.file.name}: {error}.") from None
                    break
        found: T | None = self._read[paths]
        return found


Reader = Callable[[Any, Origin], Dialog | Pair]


@dataclass(frozen=True)
class Format:
    name: str
    read: Reader
    keys: frozenset[str] = frozenset()
    """A format of JSON or Parquet records is recognised by these keys, at any depth."""
    accepts: Callable[[Any], bool] | None = None
    """A test that one of the first records must pass too, where keys alone cannot tell."""
    pattern: str | None = None
    """A format of text lines is recognised by a match at the start of the file."""
    record: Any = Any
    """A msgspec type to decode records into. It is quicker than dicts, and checks their shape."""
    shortcut: tuple[Any, Callable[[Any], Dialog]] | None = None
    """A strict msgspec type for the commonest records, and their reader. `read` gets the rest."""
    messages_key: str | None = None
    """Where a record has its list of chat messages, if they map one to one to the dialog's."""
    keyed: bool = False
    """Whether a file is one JSON object from ids to records."""
    pairs: bool = False
    """Whether `read` gives a Pair, to be folded with its neighbours."""
    opening: bytes | None = None
    """How the first line of a record starts, if records have several."""
    file_name: str | None = None
    """A pattern of the names by which its files are recognised, where their content cannot tell."""
    header: str | None = None
    mapping: str | None = None
    note: str | None = None
    """What the user should know whenever the format is read."""

    def parser(self, use_shortcut: bool = True) -> Reader:
        """`read`, for a record's bytes."""
        read, decode = self.read, msgspec.json.Decoder(self.record).decode
        if self.pattern is not None:
            return lambda line, origin: read(line.decode().rstrip("\r\n"), origin)
        if not (self.shortcut and use_shortcut):
            return lambda record, origin: read(decode(record), origin)
        decode_plain, read_plain = msgspec.json.Decoder(self.shortcut[0]).decode, self.shortcut[1]

        def parse(record: bytes, origin: Origin) -> Dialog | Pair:
            try:
                return read_plain(decode_plain(record))
            except msgspec.ValidationError:
                return read(decode(record), origin)

        return parse

    def read_row(self, row: dict[str, Any], origin: Origin) -> Dialog | Pair:
        return self.read(msgspec.convert(row, self.record), origin)

    def matches_records(self, keys: frozenset[str], first_records: Sequence[Any]) -> bool:
        if self.pattern is not None or not self.keys <= keys:
            return False
        return self.accepts is None or any(map(self.accepts, first_records))

    def matches_text(self, text: str) -> bool:
        return self.pattern is not None and re.match(self.pattern, text) is not None


FORMATS: dict[str, Format] = {}


def reader(name: str, keys: str = "", **traits: Any) -> Callable[[Reader], Reader]:
    """Register a function from one record to a Dialog. `traits` are the other fields of Format."""

    def register(read: Reader) -> Reader:
        FORMATS[name] = Format(name, read, frozenset(keys.split()), **traits)
        return read

    return register


def _remote(known: Location, path: str) -> Location:
    uri, mark, query = (known.root).partition("?")
    root = known.path.removesuffix(known.below)
    return Location(uri.rstrip("/").removesuffix(root) + path + mark + query)
