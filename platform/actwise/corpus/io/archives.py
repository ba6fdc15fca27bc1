"""Unpacks zip and tar files into the work folder, where they are read like any other folder."""

import functools
import posixpath
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from actwise.corpus import limits
from actwise.corpus.io.files import File, expands_too_far
from actwise.corpus.io.sources import is_hidden
from actwise.errors import UserError
from actwise.storage import Location


@dataclass
class _Allowance:
    """Shared by an archive and the archives within it."""

    size: int
    files: int


def unpack(
    file: File, folder: Location, depth: int = 0, left: _Allowance | None = None
) -> list[File]:
    """The files in an archive, or the file itself if it is none."""
    left = left or _Allowance(limits.expanded_bytes(file.size), limits.ARCHIVE_FILES)
    if not _check_limits(file, depth, left):
        return [file]
    members: dict[str, File] = {}
    for name, size, open_member in _members(file):
        # Rooting the name first keeps '..' and absolute names inside the folder.
        path = posixpath.normpath("/" + name.replace("\\", "/")).lstrip("/")
        if path in members:
            raise UserError(f"{file.name} holds two files named {path}. Unpack it first.")
        if not is_hidden(path):
            with file.reading():
                _copy(open_member(), folder / path)
            members[path] = File(
                folder / path, f"{file.name}/{path}", f"{file.within}/{path}", size
            )
    return [
        inner
        for path, member in sorted(members.items())
        for inner in unpack(member, folder / f"{path}.unpacked", depth + 1, left)
    ]


def _check_limits(file: File, depth: int, left: _Allowance) -> int:
    """Count the members before any is written, and refuse an archive that is past a limit."""
    count = 0
    for _, size, _ in _members(file):
        count += 1
        left.size -= size
        left.files -= 1
        if left.size < 0:
            raise expands_too_far(file.name)
        if left.files < 0 or depth == limits.ARCHIVE_DEPTH:
            raise UserError(
                f"{file.name} is past the limit of {limits.ARCHIVE_FILES:,} files in archives "
                f"{limits.ARCHIVE_DEPTH} deep. Unpack it first."
            )
    return count


def _members(file: File) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    """Each member's name and size, and a function that opens it."""
    with file.open() as stream:
        head = stream.read(262)
    if head[257:] == b"ustar" and b"\0" in head:
        with file.open() as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            for entry in filter(tarfile.TarInfo.isfile, tar):
                yield entry.name, entry.size, functools.partial(tar.extractfile, entry)
    elif head.startswith(b"PK\x03\x04"):
        with file.seekable() as raw, zipfile.ZipFile(raw) as archive:
            entries = [info for info in archive.infolist() if not info.is_dir()]
            if sum(info.file_size for info in entries) > limits.expanded_bytes(file.size):
                raise expands_too_far(file.name)
            if "xl/workbook.xml" in archive.namelist():
                return
            for info in entries:
                yield info.filename, info.file_size, functools.partial(_open, archive, info, file)


def _open(archive: zipfile.ZipFile, member: zipfile.ZipInfo, file: File) -> IO[bytes]:
    try:
        return archive.open(member)
    except RuntimeError as error:  # A password, or an unusual compression.
        raise UserError(f"Cannot read {file.name}: {error}.") from None


def _copy(content: IO[bytes], target: Location) -> None:
    if target.is_local:
        target.filesystem.create_dir(posixpath.dirname(target.path))
    with target.filesystem.open_output_stream(target.path, compression=None) as stream:
        while chunk := content.read(limits.MIB):
            stream.write(chunk)
