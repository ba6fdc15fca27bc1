"""From what the user typed (file, folder, glob, URI or corpus name) to a list of files."""

import glob
import os
import re
from collections.abc import Callable
from pathlib import Path

import xxhash
from pyarrow import fs

from actwise.corpus import limits
from actwise.corpus.dialog import SPLIT_NAMES
from actwise.corpus.io import public
from actwise.corpus.io.files import File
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
            source = str(public.download(source, say))
            location = Location.of(source)
        info = location.info()
        if info.type == fs.FileType.File:
            return [_file(source, named=True)]
        files = _below(source) if info.type == fs.FileType.Directory else _matching(source)
    except OSError as error:
        raise UserError(redact(f"Cannot read {location}: {error}")) from None
    files = [file for file in files if not file.location.is_within(out)]
    if not files:
        problem = "holds no files" if location.exists() else "does not exist"
        hint = "" if location.exists() else nearest(source, public.corpora())
        raise UserError(f"{location} {problem}.{hint}")
    return files


def stamp(file: File) -> str:
    """Changes when the file does. A small file keeps its stamp when it is copied or touched."""
    if file.is_copy:
        return file.location.checksum()
    if file.size > _HASHED_BYTES:
        return f"{file.size}@{file.location.info().mtime_ns}"
    with file.seekable() as raw:
        return xxhash.xxh3_64_hexdigest(raw.read())


def is_hidden(path: str) -> bool:
    return any(part.startswith((".", "__MACOSX", "~$")) for part in path.split("/"))


def _file(source: str, named: bool = False) -> File:
    """A link keeps its own name, since its target's name, often a hash, tells no split."""
    location = Location.of(source)
    folder, name = _last_names(source)
    if location.is_local:
        location = Location.of(_path(source).parent) / name
    within = f"{folder}/{name}" if folder.lower() in SPLIT_NAMES else name
    return File(location, str(location), within, location.info().size, named)


def _below(source: str) -> list[File]:
    folder, (_, name) = Location.of(source), _last_names(source)
    found = folder.filesystem.get_file_info(fs.FileSelector(folder.path, recursive=True))
    sizes = {info.path[len(folder.path) + 1 :]: info.size for info in found if info.is_file}
    top = f"{name}/" if name.lower() in SPLIT_NAMES else ""
    return [
        File(folder / path, str(folder / path), top + path, size)
        for path, size in sorted(sizes.items())
        if not is_hidden(path)
    ]


def _matching(pattern: str) -> list[File]:
    if "://" not in pattern:
        paths = sorted(glob.glob(str(Path(pattern).expanduser()), recursive=True))  # noqa: PTH207
        files = [_file(path) for path in paths if Path(path).is_file()]
        return files or [file for path in paths if Path(path).is_dir() for file in _below(path)]
    uri, mark, query = pattern.partition("?")
    if not (parts := re.fullmatch(r"([^*]*)/([^/]*\*.*)", uri)):
        return []
    wanted = re.escape(parts[2]).replace(r"\*\*/", "(.+/)?").replace(r"\*", "[^/]*")
    files = _below(parts[1] + mark + query)
    return [file for file in files if re.fullmatch(wanted, file.location.below[1:])]


def _last_names(source: str) -> tuple[str, str]:
    """The names of a source's folder and of the source itself, with no link followed."""
    location = Location.of(source)
    path = Path(os.path.normpath(_path(source)) if location.is_local else location.path)
    return path.parent.name, path.name


def _path(source: str) -> Path:
    return Path(source.removeprefix("file://")).expanduser().absolute()
