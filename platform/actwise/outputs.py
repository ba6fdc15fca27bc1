"""The one rule for every --out: only what actwise wrote is ever replaced, and never an input."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from actwise.errors import Damaged, UserError
from actwise.lease import LEASE, lease
from actwise.storage import Location

CLAIM = ".actwise.json"
"""Marks a folder that a command has begun to fill, so that its rerun may go on there."""
_DRAFT = re.compile(r"\.(.+)\.[0-9a-f]{32}\.partial")


@dataclass(frozen=True)
class FolderKind:
    """What one command writes into its --out folder."""

    name: str
    record: str | None
    """The JSON record that makes a folder one of these. With None, a finished one is refused."""
    children: str
    """A regular expression for the name of every file and folder that the command writes."""

    def writes(self, name: str) -> bool:
        draft = _DRAFT.fullmatch(name)
        return re.fullmatch(self.children, draft[1] if draft else name) is not None

    def is_recorded_in(self, folder: Location) -> bool:
        if not self.record or not (folder / self.record).info().is_file:
            return False
        try:
            record = (folder / self.record).read_json()
        except Damaged:
            return False
        return isinstance(record, dict) and "format_version" in record


@contextlib.contextmanager
def output_folder(
    folder: Location, kind: FolderKind, inputs: Iterable[Location] = ()
) -> Iterator[str]:
    """Check that the folder is free, hold its lease, and yield the lease's owner.

    The folder is new, empty but for `inputs`, or one that the same kind of command began.
    """
    found = _check_folder(folder, kind, list(inputs))
    is_new = not folder.exists()
    try:
        with lease(folder) as owner:
            if found is not None:
                (folder / CLAIM).write_json({"kind": kind.name, "found": found})
            try:
                yield owner
            except BaseException:
                if kind.is_recorded_in(folder) or not _has_work(folder, kind):
                    (folder / CLAIM).remove()
                raise
            if kind.record is None or kind.is_recorded_in(folder):
                (folder / CLAIM).remove()
    finally:
        if is_new and folder.is_local:
            with contextlib.suppress(OSError):  # Only an empty folder goes.
                Path(folder.path).rmdir()


def check_file(file: Location, inputs: Iterable[Location] = ()) -> None:
    """Refuse a file that is an input, or that exists and is not as `output_file` left it."""
    if any(file.is_within(source) and file.exists() for source in inputs):
        raise UserError(f"--out {file} is one of this command's inputs. Choose another name.")
    if not file.exists():
        return
    receipt = _receipt(file)
    is_ours = (
        file.info().is_file and receipt.exists() and file.checksum() in receipt.read().decode()
    )
    if not is_ours:
        raise UserError(
            f"--out {file} exists, and actwise did not write it or it has been changed since. "
            "Choose another name, or remove it."
        )


@contextlib.contextmanager
def output_file(file: Location) -> Iterator[Path]:
    """Yield a local path to fill. It takes the file's place once it is complete."""
    check_file(file)
    earlier = [file.checksum()] if file.exists() else []
    with file.drafted() as draft:
        yield draft
        # The receipt goes first and names both versions, so a kill in between blocks no rerun.
        _receipt(file).write("\n".join([Location.of(draft).checksum(), *earlier]).encode())


def _receipt(file: Location) -> Location:
    return file.parent / f".{file.name}.actwise"


def _check_folder(folder: Location, kind: FolderKind, inputs: list[Location]) -> list[str] | None:
    """The names in the folder that are not this command's, or None if it is already recorded."""
    if folder.info().is_file:
        raise UserError(f"--out {folder} is a file. Choose a new or empty folder.")
    if kind.is_recorded_in(folder):
        return None
    claim = (folder / CLAIM).read_json() if (folder / CLAIM).exists() else {}
    is_claimed = claim.get("kind") == kind.name
    found = []
    for child in folder.children():
        if is_claimed and kind.writes(child.name) and child.name not in claim["found"]:
            continue
        if any(source.is_within(child) for source in inputs):
            found.append(child.name)
        elif kind.writes(child.name) or not child.name.startswith("."):
            raise UserError(
                f"--out {folder} holds {child.name} and is not {kind.name}. "
                "Choose a new or empty folder."
            )
    return found


def _has_work(folder: Location, kind: FolderKind) -> bool:
    return any(kind.writes(child.name) for child in folder.children() if child.name != LEASE)
