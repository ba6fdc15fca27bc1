"""The files of a task's sources, archives unpacked."""

import contextlib
import gc
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec

from actwise.corpus import limits
from actwise.corpus.io.archives import unpack
from actwise.corpus.io.files import BOM, File
from actwise.corpus.io.sources import list_files
from actwise.errors import UserError
from actwise.storage import Location


@contextlib.contextmanager
def opened(
    sources: Sequence[str], out: Location | None = None, say: Callable[[str], None] = print
) -> Iterator[list[File]]:
    """`out` is a folder whose files are no part of any source."""
    with tempfile.TemporaryDirectory() as name, _without_collection():
        scratch = Location.of(name)
        files = (file for source in sources for file in list_files(source, out or scratch, say))
        yield [inner for at, file in enumerate(files) for inner in unpack(file, scratch / str(at))]


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """A JSON document is millions of objects and no cycle. Searching them doubles the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def named(files: Sequence[File], pattern: str) -> list[File]:
    """Those whose name matches, compressed or not."""
    return [f for f in files if re.fullmatch(rf"({pattern})(\.gz|\.bz2|\.zst)?", f.base_name, re.I)]


def content(file: File, encoding: str = "utf-8") -> bytes:
    with file.open(encoding) as stream:
        whole = stream.read(limits.DOCUMENT_BYTES + 1)
    if len(whole) > limits.DOCUMENT_BYTES:
        raise UserError(f"{file.name} is over the limit of {limits.DOCUMENT_BYTES >> 20} MiB.")
    return whole.removeprefix(BOM)


def document(file: File, kind: Any = Any) -> Any:
    """A JSON file. Some publishers put lines of `#` comments first."""
    try:
        return msgspec.json.decode(re.sub(rb"\A(#.*\n)+", b"", content(file)), type=kind)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file.name}: {error}.") from None


@contextlib.contextmanager
def reading(file: File, record: object, layout: str) -> Iterator[None]:
    """Names the place of a record that is not shaped as the publisher's are."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{file.name}, {record}: this is not {layout}: {cause}.") from None
