"""Tells from a file's first bytes how it is laid out and which format it holds."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import from_json

import actwise.corpus.readers  # noqa: F401
from actwise.corpus.formats import FORMATS, Format
from actwise.corpus.io.archives import unpack
from actwise.corpus.io.files import BOM, NOT_UTF8, File
from actwise.corpus.options import ReadOptions
from actwise.corpus.tables import columns, headerless, nested
from actwise.errors import UserError
from actwise.settings import nearest
from actwise.storage import Location

FileLayout = Literal["lines", "document", "parquet", "delimited", "xlsx"]
TABLE = "table"
_HEAD_BYTES = 2**16, 2**24
_FIRST_RECORDS = 20
_KEY = re.compile(r'[{,]\s*"([^"\\]{1,60})"\s*:')
# A stray first line, such as a comment, is then reported as the malformed JSON that it is.
_JSON_START = re.compile(r"""(?:[^\n\t{\[][^\n\t]*\n)??(\{\s*["'}]|\[\s*[\[{"\]])""")
_PAPERWORK = re.compile(r"(^|/)(readme|(data)?licen[cs]e|notice|schema|ontology)[^/]*$|\.md$", re.I)
_SURELY_DATA = re.compile(r"\.(jsonl|ndjson|csv|tsv|parquet|xlsx?)(\.\w+)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Input:
    file: File
    layout: FileLayout
    format: Format | None
    """None for a table with a message in each row."""
    messages_path: str | None = None
    """In nested JSON, the dotted path to the lists of messages."""
    delimiter: str = ","
    column_names: tuple[str, ...] = ()
    """Those of a delimited file, unless the table reader is to find its header."""

    @property
    def has_decoded_records(self) -> bool:
        """Whether its records come as dicts, and not as bytes."""
        return self.layout in ("parquet", "delimited")

    @property
    def format_name(self) -> str:
        return self.format.name if self.format else TABLE


def check_format(name: str | None) -> None:
    known = sorted([*FORMATS, TABLE])
    if name is not None and name not in known:
        raise UserError(
            f"Unknown format '{name}'.{nearest(name, known)} The formats are {', '.join(known)}."
        )


def recognise(file: File, options: ReadOptions) -> Input | None:
    """None for a file of a folder that holds no dialogs. One that ought to is an error."""
    if not file.named and (_PAPERWORK.search(file.within) or not file.size):
        return None
    try:
        return _recognise(file, options)
    except _Unrecognised as cause:
        if _is_expected(file):
            raise UserError(f"{file.name}: {cause}.") from None
        return None


def find_inputs(
    files: Sequence[File], options: ReadOptions, unpack_into: Location
) -> tuple[list[Input], list[str]]:
    """Those of a source's files that hold dialogs, archives unpacked, and the others' names."""
    inputs, passed_over = [], []
    for at, packed in enumerate(files):
        for file in unpack(packed, unpack_into / str(at)):
            if found := recognise(file, options):
                inputs.append(found)
            else:
                passed_over.append(file.name)
    if not inputs:
        raise UserError(
            f"Found no dialogs in {files[-1].name}"
            f"{' or the files beside it' if files[1:] else ''}. Name one file to see why."
        )
    return inputs, passed_over


def _is_expected(file: File) -> bool:
    return file.named or _SURELY_DATA.search(file.within) is not None


class _Unrecognised(Exception):
    pass


def _recognise(file: File, options: ReadOptions) -> Input:
    with file.open() as stream:
        magic = stream.read(4)
    if magic == b"PK\x03\x04":
        return Input(file, "xlsx", None)
    if magic == b"PAR1":
        with file.seekable() as raw:
            parquet = pq.ParquetFile(raw)
            keys = frozenset(_field_names(pa.struct(parquet.schema_arrow)))
            first = next(parquet.iter_batches(_FIRST_RECORDS), None)
        return _of_records(file, "parquet", keys, first.to_pylist() if first else [], options)
    for size in _HEAD_BYTES:  # A long first record can hide the keys that tell.
        with file.open(options.encoding) as stream:
            head = stream.read(size)
        is_last = len(head) < size or size == _HEAD_BYTES[-1]
        try:
            return _of_text(file, head.removeprefix(BOM), is_last, options)
        except _Unrecognised:
            if is_last:
                raise
    raise AssertionError


def _of_text(file: File, head: bytes, is_last: bool, options: ReadOptions) -> Input:
    """`is_last` says that no longer head of the file will be tried."""
    if b"\0" in head[:1024]:
        if head.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise UserError(f"{file.name}: {NOT_UTF8} utf-16.")
        raise _Unrecognised(f"it holds NUL bytes: it is damaged, of an unknown kind, or {NOT_UTF8}")
    text = head.decode(errors="replace").lstrip()
    if not text:
        raise _Unrecognised("it is empty")
    if start := _JSON_START.match(text):
        return _of_json(file, text[start.start(1) :], is_last, options)
    by_pattern = _best([format for format in FORMATS.values() if format.matches_text(text)])
    if options.format in FORMATS and (_is_expected(file) or by_pattern):
        return Input(file, "lines", FORMATS[options.format])
    for format in FORMATS.values():
        if format.file_name and re.fullmatch(format.file_name, file.base_name, re.IGNORECASE):
            return Input(file, "lines", format)
    if delimited := _of_delimited(file, text, is_last, options):
        return delimited
    if options.format is None and by_pattern:
        _check_line_ends(file, text)
        return Input(file, "lines", by_pattern)
    rows = [row for _, row in columns.first_rows(text, options.delimiter)]
    raise _Unrecognised(columns.explain(rows, options.columns))


def _of_delimited(file: File, text: str, is_whole: bool, options: ReadOptions) -> Input | None:
    def table(delimiter: str, names: Sequence[str] = (), format: Format | None = None) -> Input:
        return Input(file, "delimited", format, delimiter=delimiter, column_names=tuple(names))

    if columns.is_positional(options.columns):
        counted = headerless.counted_columns(text, options)
        return table(*counted) if counted else None
    if delimiter := columns.find_delimiter(text, options):
        return table(delimiter)
    # Each row may be a whole record, such as a `prompt` and a `completion`.
    for delimiter, header in columns.first_rows(text.partition("\n")[0], options.delimiter):
        for format in FORMATS.values():
            if format.accepts and format.accepts(dict.fromkeys(header, "")):
                return table(delimiter, header, format)
    transcript = headerless.transcript_columns(text, options) if is_whole else None
    return table(*transcript) if transcript else None


def _of_json(file: File, text: str, is_last: bool, options: ReadOptions) -> Input:
    first, _, rest = (part.strip() for part in text.partition("\n"))
    if text[0] == "{":
        is_lines = first.endswith("}") or text[len(first) :].lstrip("\r\n")[:1] in ("{", "")
    else:
        is_lines = first.endswith("]") and rest.startswith("[")
    _check_line_ends(file, text if is_lines else "")
    records = []
    for part in text.split("\n", _FIRST_RECORDS)[:_FIRST_RECORDS] if is_lines else [text]:
        with contextlib.suppress(ValueError):  # The reader reports it, with its line.
            records.append(from_json(part, allow_partial=True))
    if not is_lines and text[0] == "[" and records:
        records = records[0][:_FIRST_RECORDS]
    keys = frozenset(_KEY.findall(text))
    found = _of_records(file, "lines" if is_lines else "document", keys, records, options)
    if found.messages_path and is_lines and not rest:
        if not is_last:
            raise _Unrecognised("only a longer head tells one long record from a document")
        return dataclasses.replace(found, layout="document")
    return found


def _check_line_ends(file: File, text: str) -> None:
    if "\n" not in text and re.search(r"\S\r+\S", text):
        raise UserError(f"{file.name}: its lines end in a bare CR. Save it with LF or CRLF.")


def _of_records(
    file: File, layout: FileLayout, keys: frozenset[str], records: list[Any], options: ReadOptions
) -> Input:
    path = options.columns.messages
    if path and any(any(nested.message_lists(record, path.split("."))) for record in records):
        return Input(file, layout, None, path)
    found = _best([format for format in FORMATS.values() if format.matches_records(keys, records)])
    if not records and not found:  # Its reader will say what is wrong with the file.
        found = FORMATS["messages"] if {"messages", "role"} <= keys else None
    if options.format in FORMATS and (found or _is_expected(file)):
        found = FORMATS[options.format]
    if found and options.format != TABLE:
        return Input(file, "document" if found.keyed else layout, found)
    return Input(file, layout, None, _messages_path(file, keys, records, options))


def _messages_path(
    file: File, keys: frozenset[str], records: list[Any], options: ReadOptions
) -> str | None:
    """Where the records of a table have their messages. None if each record is one message."""
    given = options.columns
    rows = [nested.flattened(record) for record in records if isinstance(record, dict)]
    names = list({name: None for row in rows for name in row}) if records else sorted(keys)
    paths = [] if given.messages else nested.find_paths(records, given)
    if columns.is_header(names, given):
        # A ticket may have an author and a text of its own, beside its list of comments.
        dialog = next(iter(columns.candidates("dialog", names, given)), None)
        ids_repeat = dialog and len({str(row.get(dialog)) for row in rows}) < len(rows)
        if not paths or ids_repeat or columns.candidates("parent", names, given):
            return None
    if len(paths) == 1:
        return paths[0]
    if paths:
        raise UserError(
            f"{file.name} has messages under each of {columns.listed(paths)}. Choose one with "
            "--columns.messages."
        )
    lists = nested.list_paths(records)
    if given.messages:
        cause = f"it has no list of messages at {given.messages!r}"
        raise _Unrecognised(f"{cause}, only at {columns.listed(lists)}" if lists else cause)
    advice = (
        f"If its messages are in one of the lists {columns.listed(lists)}, give that as "
        "--columns.messages, and a message's keys as --columns.speaker and --columns.text"
        if lists
        else 'Chat messages look like {"messages": [{"role": "user", "content": "Hi"}, ...]}, and '
        "a table of turns needs --columns.dialog, --columns.speaker and --columns.text"
    )
    raise _Unrecognised(f"no known format has the keys {columns.listed(sorted(keys))}. {advice}")


def _best(fitting: list[Format]) -> Format | None:
    """The most particular format. Any other comes before plain two-column text.

    Chat messages come first, since `label` adds them to the records of other formats.
    """

    def rank(format: Format) -> tuple[bool, int, bool]:
        return format.name == "messages", len(format.keys), format.name != "dialogpt"

    return max(fitting, key=rank, default=None)


def _field_names(kind: pa.DataType) -> Iterator[str]:
    for index in range(kind.num_fields):
        if pa.types.is_struct(kind):
            yield kind.field(index).name
        yield from _field_names(kind.field(index).type)
