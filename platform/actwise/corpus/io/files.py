"""One input file: its name, its split, and its bytes as UTF-8 however it is compressed."""

import contextlib
import functools
import io
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from actwise.corpus import limits
from actwise.corpus.dialog import SPLIT_NAMES
from actwise.errors import UserError
from actwise.redaction import redact
from actwise.storage import Location

BOM = b"\xef\xbb\xbf"
NOT_UTF8 = "the text is not UTF-8; save it so, or name its encoding with --encoding"
TOO_LARGE = f"the record is over the limit of {limits.RECORD_BYTES // limits.MIB} MiB"
_CODECS = {"gzip": rb"\x1f\x8b\x08", "zstd": rb"\x28\xb5\x2f\xfd", "bz2": rb"BZh[1-9]1AY"}
_ZSTD_OPTIONS: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
"""Allows the 2 GiB window of `zstd --long=31`, which Arrow's decompressor refuses."""
_DAMAGE = (
    OSError,
    EOFError,
    pa.ArrowException,
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    zstd.ZstdError,
)


@dataclass(frozen=True)
class File:
    location: Location
    name: str
    """As shown to the user. For an archive's member, the path through the archive."""
    within: str
    """The end of the path that belongs to the source. Folders above it say nothing of splits."""
    size: int
    named: bool = False
    """Whether the user named this very file, and not a folder, archive or pattern."""
    is_copy: bool = False
    """Whether this ingest wrote it, so that its modification time says nothing."""

    @functools.cached_property
    def base_name(self) -> str:
        return self.within.rpartition("/")[2]

    @functools.cached_property
    def split(self) -> int:
        """The split that the file's name gives, or else its nearest folder, or else train."""
        *folders, name = self.within.lower().split("/")
        for words in (re.split(r"[^a-z]+", part) for part in [name, *reversed(folders)]):
            if splits := {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}:
                return min(splits)
        return 0

    @functools.cached_property
    def codec(self) -> str | None:
        with self.seekable() as raw:
            magic = raw.read(8)
        return next((codec for codec, mark in _CODECS.items() if re.match(mark, magic)), None)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Names this file in any error from a file system or a decompressor."""
        try:
            yield
        except _DAMAGE as error:
            raise UserError(redact(f"Cannot read {self.name}: {error}.")) from None

    @contextlib.contextmanager
    def seekable(self) -> Iterator[pa.NativeFile]:
        """The bytes as stored."""
        with self.reading(), self.location.filesystem.open_input_file(self.location.path) as raw:
            yield raw

    @contextlib.contextmanager
    def open(self, encoding: str = "utf-8") -> Iterator[BinaryIO]:
        codec = self.codec
        with self.seekable() as raw:
            if codec == "zstd":
                stream = pa.PythonFile(zstd.ZstdFile(raw, options=_ZSTD_OPTIONS), "r")
            else:
                stream = pa.CompressedInputStream(raw, codec) if codec else raw
            try:
                yield io.BufferedReader(
                    _Bounded(pa.transcoding_input_stream(stream, encoding, "utf-8"), self)
                )
            except UnicodeError as error:
                raise UserError(f"{self.name} is not {encoding} text: {error}.") from None

    def chunks(self, encoding: str, size: int) -> Iterator[tuple[int, bytes]]:
        """Runs of whole lines of about `size` bytes, each with the number of its first line."""
        line = 1
        with self.open(encoding) as stream:
            while chunk := stream.read(size):
                rest = stream.readline(limits.RECORD_BYTES + 1)
                if len(rest) > limits.RECORD_BYTES:
                    line += count_lines(chunk)
                    raise UserError(f"{self.name}, line {line}: {TOO_LARGE}.")
                chunk += rest
                yield line, chunk
                line += count_lines(chunk)


def count_lines(content: bytes, end: int | None = None) -> int:
    """Several times as fast as `bytes.count`, which would hold up the cutting of a large file."""
    return int(np.count_nonzero(np.frombuffer(content, np.uint8)[:end] == ord("\n")))


def expands_too_far(name: str) -> UserError:
    return UserError(
        f"{name} unpacks to over {limits.EXPANSION} times its size, which is the limit. "
        "If it is sound, unpack it first."
    )


class _Bounded(io.RawIOBase):
    def __init__(self, stream: pa.NativeFile, file: File) -> None:
        self.stream, self.label, self.left = stream, file.name, limits.expanded_bytes(file.size)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self.stream.readinto(buffer)
        self.left -= count
        if self.left < 0:
            raise expands_too_far(self.label)
        return count
