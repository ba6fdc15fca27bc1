"""Tells from a file's first bytes how it is laid out and which format it holds."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

import actwise.corpus.readers  # noqa: F401
from actwise.corpus import columns
from actwise.corpus.files import BOM, NOT_UTF8, File
from actwise.corpus.formats import FORMATS, Format
from actwise.corpus.options import CorpusOptions
from actwise.errors import UserError
from actwise.settings import nearest

Layout = Literal["lines", "document", "parquet", "delimited", "xlsx"]
TABLE = "table"
_HEAD_BYTES = 2**16, 2**24
_KEY = re.compile(r'[{,]\s*"([^"\\]{1,60})"\s*:')
# A stray first line, such as a comment, is then reported as the malformed JSON that it is.
_JSON_START = re.compile(r"""(?:[^\n\t{\[][^\n\t]*\n)??(\{\s*["'}]|\[\s*[\[{"\]])""")
_PAPERWORK = re.compile(r"(^|/)(readme|(data)?licen[cs]e|notice|schema|ontology)[^/]*$|\.md$", re.I)
_SURELY_DATA = re.compile(r"\.(jsonl|ndjson|csv|tsv|parquet|xlsx?)(\.\w+)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Input:
    file: File
    layout: Layout
    format: Format | None
    """None for a table with a message in each row."""
    keys: tuple[str, ...] = ()
    """Those at the start of a table of JSON records."""

    @property
    def format_name(self) -> str:
        return self.format.name if self.format else TABLE


def check_format(name: str | None) -> None:
    known = sorted([*FORMATS, TABLE])
    if name is not None and name not in known:
        raise UserError(
            f"Unknown format '{name}'.{nearest(name, known)} The formats are {', '.join(known)}."
        )


def recognise(file: File, options: CorpusOptions) -> Input | None:
    """None for a file of a folder that holds no dialogs. One that ought to is an error."""
    if not file.named and (_PAPERWORK.search(file.within) or not file.size):
        return None
    try:
        return _recognise(file, options)
    except _Unrecognised as cause:
        if _is_expected(file):
            raise UserError(f"{file.name}: {cause}.") from None
        return None


def _is_expected(file: File) -> bool:
    return file.named or _SURELY_DATA.search(file.within) is not None


class _Unrecognised(Exception):
    pass


def _recognise(file: File, options: CorpusOptions) -> Input:
    with file.open() as stream:
        magic = stream.read(4)
    if magic == b"PK\x03\x04":
        return Input(file, "xlsx", None)
    if magic == b"PAR1":
        with file.seekable() as raw:
            keys = frozenset(_field_names(pa.struct(pq.read_schema(raw))))
        return _of_records(file, "parquet", keys, options)
    for size in _HEAD_BYTES:  # A long first record can hide the keys that tell.
        with file.open(options.encoding) as stream:
            head = stream.read(size)
        try:
            return _of_text(file, head.removeprefix(BOM), options)
        except _Unrecognised:
            if len(head) < size or size == _HEAD_BYTES[-1]:
                raise
    raise AssertionError


def _of_text(file: File, head: bytes, options: CorpusOptions) -> Input:
    if b"\0" in head[:1024]:
        if head.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise UserError(f"{file.name}: {NOT_UTF8} utf-16.")
        raise _Unrecognised(f"it holds NUL bytes: it is damaged, of an unknown kind, or {NOT_UTF8}")
    text = head.decode(errors="replace").lstrip()
    if not text:
        raise _Unrecognised("it is empty")
    if start := _JSON_START.match(text):
        text = text[start.start(1) :]
        first, _, rest = text.partition("\n")
        is_lines = text[0] == "{" and (first.rstrip().endswith("}") or rest[:1] in ("{", ""))
        _check_line_ends(file, text if is_lines else "")
        keys = frozenset(_KEY.findall(text))
        return _of_records(file, "lines" if is_lines else "document", keys, options)
    if options.format in FORMATS and (_is_expected(file) or _matching(frozenset(), text)):
        return Input(file, "lines", FORMATS[options.format])
    for format in FORMATS.values():
        if format.file_name and re.fullmatch(format.file_name, file.base_name, re.IGNORECASE):
            return Input(file, "lines", format)
    if columns.find_delimiter(text, options):
        return Input(file, "delimited", None)
    if options.format is None and (found := _matching(frozenset(), text)):
        _check_line_ends(file, text)
        return Input(file, "lines", found)
    raise _Unrecognised(columns.explain_text(text, options))


def _check_line_ends(file: File, text: str) -> None:
    if "\n" not in text and re.search(r"\S\r+\S", text):
        raise UserError(f"{file.name}: its lines end in a bare CR. Save it with LF or CRLF.")


def _of_records(file: File, layout: Layout, keys: frozenset[str], options: CorpusOptions) -> Input:
    found = _matching(keys, None)
    is_table = not found and columns.find(sorted(keys), options.columns) is not None
    if options.format and (found or is_table or _is_expected(file)):
        found = FORMATS.get(options.format)
    elif not found and not is_table:
        raise _Unrecognised(
            f"no known format has the keys {columns.listed(sorted(keys))}. Chat messages look like "
            '{"messages": [{"role": "user", "content": "Hi"}, ...]}, and a table of turns needs '
            "--columns.dialog, --columns.speaker and --columns.text"
        )
    if found is None:
        return Input(file, layout, None, tuple(sorted(keys)))
    return Input(file, "document" if found.keyed else layout, found)


def _matching(keys: frozenset[str], text: str | None) -> Format | None:
    """The most particular format that fits. Any other comes before plain two-column text."""
    fitting = [format for format in FORMATS.values() if format.matches(keys, text)]
    return max(fitting, key=lambda found: (len(found.keys), found.name != "dialogpt"), default=None)


def _field_names(kind: pa.DataType) -> Iterator[str]:
    for index in range(kind.num_fields):
        if pa.types.is_struct(kind):
            yield kind.field(index).name
        yield from _field_names(kind.field(index).type)
