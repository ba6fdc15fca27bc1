"""Paths that may be local, or any URI that pyarrow's filesystems know."""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from actwise.errors import Damaged, UserError
from actwise.redaction import redact

_READ_ATTEMPTS = 100
_SECONDS_BETWEEN_ATTEMPTS = 0.05


@dataclass(frozen=True, repr=False)
class Location:
    """A file or folder. It pickles as plain text, and prints without credentials."""

    root: str
    """An absolute path, or a URI with its query."""
    below: str = ""

    @classmethod
    def of(cls, where: str | os.PathLike[str] | Location) -> Location:
        if isinstance(where, Location):
            return where
        text = os.fspath(where).removeprefix("file://")
        return cls(text if "://" in text else str(Path(text).expanduser().resolve()))

    def __truediv__(self, name: str) -> Location:
        return Location(self.root, f"{self.below}/{name}")

    def __repr__(self) -> str:
        if self.is_local:
            return self.path
        uri = urlsplit(self.root)
        return f"{uri.scheme}://{uri.netloc.rpartition('@')[2]}{uri.path.rstrip('/')}{self.below}"

    @property
    def uri(self) -> str:
        """Text that `of` turns back into this place. Unlike `str`, it keeps credentials."""
        base, mark, query = self.root.partition("?") if not self.is_local else (self.root, "", "")
        return base.rstrip("/") + self.below + mark + query

    @property
    def is_local(self) -> bool:
        return "://" not in self.root

    @property
    def filesystem(self) -> fs.FileSystem:
        return _resolve(self.root)[0]

    @property
    def path(self) -> str:
        """The path within `filesystem`."""
        return _resolve(self.root)[1].rstrip("/") + self.below

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        if self.below:
            return Location(self.root, self.below.rpartition("/")[0])
        base, mark, query = (self.root, "", "") if self.is_local else self.root.partition("?")
        return Location((base.rstrip("/").rpartition("/")[0] or "/") + mark + query)

    def is_within(self, folder: Location) -> bool:
        """Whether this is the folder itself, or lies below it."""
        return f"{self}/".startswith(f"{folder}/")

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def children(self) -> list[Location]:
        # On GCS, pyarrow lists a folder only if it has a marker object, but finds all files below.
        is_deep = self.filesystem.type_name == "gcs"
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=is_deep)
        paths = (info.path for info in self.filesystem.get_file_info(selector))
        names = {path.removeprefix(self.path).lstrip("/").partition("/")[0] for path in paths}
        return [self / name for name in sorted(names)]

    def read(self, offset: int = 0) -> bytes:
        """The bytes from `offset` on, all of one version even if the file is being replaced."""

        def rest(file: pa.NativeFile) -> bytes:
            if offset >= file.size():
                return b""
            file.seek(offset)
            return bytes(file.read())

        return self._read_one_version(rest)

    def write(self, content: bytes | memoryview | pa.Buffer) -> None:
        """Replace the file in one step: no reader, and no crash, ever leaves half of it."""
        if self.is_local:
            with self.drafted() as draft:
                draft.write_bytes(content)
            return
        with self.filesystem.open_output_stream(self.path, compression=None) as stream:
            stream.write(content)  # An object store shows an upload only once it is complete.

    @contextlib.contextmanager
    def drafted(self) -> Iterator[Path]:
        """As `write`, for content too large to hold: fill the local path that this gives."""
        target = Path(self.path)
        folder = target.parent if self.is_local else Path(tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f".{target.name}.{uuid.uuid4().hex}.partial"
        try:
            draft.touch()
            mode = draft.stat().st_mode
            yield draft
            if self.is_local:
                draft.chmod(mode)  # A library may have put a private file in the draft's place.
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
                draft.replace(target)
            else:
                fs.copy_files(str(draft), self.path, destination_filesystem=self.filesystem)
        finally:
            draft.unlink(missing_ok=True)

    def open(self) -> Any:
        return self.filesystem.open_input_stream(self.path, compression=None)

    def copy_to(self, target: Location) -> None:
        def copy(source: pa.NativeFile) -> None:
            with draft.open("wb") as file:
                shutil.copyfileobj(source, file, 1 << 22)

        with target.drafted() as draft:
            self._read_one_version(copy)

    def checksum(self) -> str:
        return self._read_one_version(lambda file: hashlib.file_digest(file, "sha256").hexdigest())

    def read_json(self) -> Any:
        try:
            return json.loads(self.read())
        except ValueError as error:
            raise Damaged(f"{self} is damaged: {error}.") from None

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=2).encode() + b"\n")

    def read_record(self, format_version: int) -> dict[str, Any]:
        """The fields that `write_record` stored, if their format is the given one."""
        fields: dict[str, Any] = self.read_json()
        if (found := fields.pop("format_version", None)) != format_version:
            raise UserError(
                f"{self} has format {found}, and this actwise reads format {format_version}. "
                "Upgrade actwise."
            )
        return fields

    def write_record(self, format_version: int, fields: dict[str, Any]) -> None:
        self.write_json({"format_version": format_version} | fields)

    def remove(self) -> None:
        kind = self.info().type
        if kind == fs.FileType.Directory:
            with contextlib.suppress(FileNotFoundError):  # On GCS it may have had no marker object.
                self.filesystem.delete_dir(self.path)
        elif kind != fs.FileType.NotFound:
            self.filesystem.delete_file(self.path)

    def _read_one_version[T](self, read: Callable[[pa.NativeFile], T]) -> T:
        """Call `read` on the open file, and again if the file was replaced meanwhile.

        On an object store, pyarrow asks for the size first and for the bytes later. If the object
        is replaced in between, S3 gives the new bytes cut or padded to the old size, and GCS fails.
        """
        if self.is_local:  # An open file keeps its content when `write` replaces it.
            with self.filesystem.open_input_file(self.path) as file:
                return read(file)
        for _ in range(_READ_ATTEMPTS):
            with self.filesystem.open_input_file(self.path) as file:
                if (version := _version(file)) is not None:
                    try:
                        result = read(file)
                    except OSError, ValueError:
                        if self._has_version(version):
                            raise
                    else:
                        if self._has_version(version):
                            return result
            time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
        raise OSError(f"{self} was replaced during each of {_READ_ATTEMPTS} reads.")

    def _has_version(self, version: object) -> bool:
        with self.filesystem.open_input_file(self.path) as file:
            return _version(file) == version


def runs_folder() -> Location:
    """Where a job without --out writes."""
    return Location.of(os.environ.get("ACTWISE_RUNS") or "runs")


def cache_folder() -> Path:
    """This node's folder for downloads and for copies of remote shards."""
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")) / "actwise"
    return Path(os.environ.get("ACTWISE_CACHE", default)).expanduser()


def _version(file: pa.NativeFile) -> object | None:
    """The size and the metadata, which has S3's ETag or GCS's generation. None if it is gone."""
    try:
        return file.size(), file.metadata()
    except ValueError:  # pyarrow calls a GCS file closed once its generation has been replaced.
        return None


@functools.cache
def _resolve(root: str) -> tuple[fs.FileSystem, str]:
    if "://" not in root:
        return fs.LocalFileSystem(), root
    try:
        filesystem, path = fs.FileSystem.from_uri(root)
    except (pa.ArrowException, OSError) as error:
        raise UserError(redact(f"Cannot open {root}: {error}")) from None
    return filesystem, path
