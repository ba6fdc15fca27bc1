"""Unpacks zip and tar files into the work folder, where they are read like any other folder."""

from __future__ import annotations

import posixpath
import tarfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

from actwise.corpus import limits
from actwise.corpus.files import File, expands_too_far
from actwise.corpus.sources import is_hidden
from actwise.errors import UserError
from actwise.storage import Location


@dataclass
class _Allowance:
    """Shared by an archive and the archives within it."""

    size: int
    files: int = limits.ARCHIVE_FILES


def unpack(
    file: File, folder: Location, depth: int = 0, left: _Allowance | None = None
) -> list[File]:
    """The files in an archive, or the file itself if it is none."""
    left = left or _Allowance(limits.expanded_bytes(file.size))
    members: dict[str, File] = {}
    is_archive = False
    for name, size, content in _members(file):
        is_archive = True
        left.size -= size
        left.files -= 1
        if left.size < 0:
            raise expands_too_far(file.name)
        if left.files < 0 or depth == limits.ARCHIVE_DEPTH:
            raise UserError(
                f"{file.name} is past the limit of {limits.ARCHIVE_FILES:,} files in archives "
                f"{limits.ARCHIVE_DEPTH} deep. Unpack it first."
            )
        # Rooting the name first keeps '..' and absolute names inside the folder.
        path = posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")
        if path in members:
            raise UserError(f"{file.name} holds two files named {path}. Unpack it first.")
        if not is_hidden(path):
            with file.reading():
                _copy(content, folder / path)
            members[path] = File(
                folder / path, f"{file.name}/{path}", f"{file.within}/{path}", size
            )
    if not is_archive:
        return [file]
    return [
        inner
        for path, member in sorted(members.items())
        for inner in unpack(member, folder / f"{path}.unpacked", depth + 1, left)
    ]


def _members(file: File) -> Iterator[tuple[str, int, IO[bytes]]]:
    with file.open() as stream:
        head = stream.read(262)
    if head[257:] == b"ustar" and b"\0" in head:
        with file.open() as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            for entry in tar:
                if entry.isfile() and (content := tar.extractfile(entry)):
                    yield entry.name, entry.size, content
    elif head.startswith(b"PK\x03\x04"):
        with file.seekable() as raw, zipfile.ZipFile(raw) as archive:
            if sum(info.file_size for info in archive.infolist()) > limits.expanded_bytes(
                file.size
            ):
                raise expands_too_far(file.name)
            if "xl/workbook.xml" in archive.namelist():
                return
            for info in archive.infolist():
                if not info.is_dir():
                    try:
                        yield info.filename, info.file_size, archive.open(info)
                    except RuntimeError as error:  # A password, or an unusual compression.
                        raise UserError(f"Cannot read {file.name}: {error}.") from None


def _copy(content: IO[bytes], target: Location) -> None:
    if target.is_local:
        target.filesystem.create_dir(posixpath.dirname(target.path))
    with target.filesystem.open_output_stream(target.path, compression=None) as stream:
        while chunk := content.read(limits.MIB):
            stream.write(chunk)
