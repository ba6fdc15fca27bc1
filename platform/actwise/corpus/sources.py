"""From what the user typed (file, folder, glob, URI or corpus name) to a list of files."""

from __future__ import annotations

import glob
import re
from collections.abc import Callable
from pathlib import Path

import xxhash
from pyarrow import fs

from actwise.corpus import limits, public
from actwise.corpus.dialog import SPLIT_NAMES
from actwise.corpus.files import File
from actwise.errors import UserError
from actwise.redaction import redact
from actwise.settings import nearest
from actwise.storage import Location

_HASHED_BYTES = 8 * limits.MIB


def list_files(source: str, out: Location, say: Callable[[str], None]) -> list[File]:
    """A source's files in a fixed order. Hidden files, and the output folder, are left out."""
    location = Location.of(source)
    try:
        if not location.exists() and source in public.corpora():
            location = Location.of(public.download(source, say))
        info = location.info()
        if info.type == fs.FileType.File:
            return [File(location, str(location), _within(location), info.size, named=True)]
        files = _below(location) if info.type == fs.FileType.Directory else _matching(source)
    except OSError as error:
        raise UserError(redact(f"Cannot read {location}: {error}")) from None
    files = [file for file in files if not f"{file.location}/".startswith(f"{out}/")]
    if not files:
        problem = "holds no files" if location.exists() else "does not exist"
        hint = "" if location.exists() else nearest(source, public.corpora())
        raise UserError(f"{location} {problem}.{hint}")
    return files


def stamp(file: File) -> str:
    """Changes when the file does. A small file keeps its stamp when it is copied or touched."""
    if file.size > _HASHED_BYTES:
        return f"{file.size}@{file.location.info().mtime_ns}"
    with file.seekable() as raw:
        return xxhash.xxh3_64_hexdigest(raw.read())


def is_hidden(path: str) -> bool:
    return any(part.startswith((".", "__MACOSX", "~$")) for part in path.split("/"))


def _below(folder: Location) -> list[File]:
    found = folder.filesystem.get_file_info(fs.FileSelector(folder.path, recursive=True))
    sizes = {info.path[len(folder.path) + 1 :]: info.size for info in found if info.is_file}
    top = f"{folder.name}/" if folder.name.lower() in SPLIT_NAMES else ""
    return [
        File(folder / path, str(folder / path), top + path, size)
        for path, size in sorted(sizes.items())
        if not is_hidden(path)
    ]


def _matching(pattern: str) -> list[File]:
    if "://" not in pattern:
        paths = sorted(glob.glob(str(Path(pattern).expanduser()), recursive=True))  # noqa: PTH207
        found = [Location.of(path) for path in paths]
        files = [
            File(at, str(at), _within(at), at.info().size) for at in found if at.info().is_file
        ]
        return files or [file for folder in found for file in _below(folder)]
    uri, mark, query = pattern.partition("?")
    if not (parts := re.fullmatch(r"([^*]*)/([^/]*\*.*)", uri)):
        return []
    wanted = re.escape(parts[2]).replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
    folder = Location.of(parts[1] + mark + query)
    return [file for file in _below(folder) if re.fullmatch(wanted, file.location.below[1:])]


def _within(file: Location) -> str:
    folder = file.path.split("/")[-2]
    return f"{folder}/{file.name}" if folder.lower() in SPLIT_NAMES else file.name
