"""An ingest's --out folder: who may write it, what is kept, and what is replaced."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence

from actwise.corpus.io.files import File
from actwise.errors import UserError
from actwise.outputs import FolderKind, output_folder
from actwise.shards.format import FORMAT_VERSION, MANIFEST, TOKENIZER, Manifest, is_shards
from actwise.shards.pipeline import request
from actwise.storage import Location

WORK = ".unfinished"
DROPPED = "dropped"
_SHARDS = FolderKind(
    "a folder of shards", MANIFEST, rf"shard-\d+\.arrow|{MANIFEST}|{TOKENIZER}|{DROPPED}"
)
_REPLACING = f"{WORK}/replacing.json"
"""Stands in for the manifest while finished shards are replaced, so the folder stays known."""
_ATTEMPT = re.compile(r"[0-9a-f]{16}|datasets")
_DROPPED_LIST = re.compile(r"\.?shard-\d+\.jsonl(\.\w+\.partial)?")


@contextlib.contextmanager
def claimed(out: Location) -> Iterator[str]:
    """Hold the folder against other ingests, and yield the lease's owner."""
    is_replacing = (out / _REPLACING).exists()
    kind = dataclasses.replace(_SHARDS, record=_REPLACING) if is_replacing else _SHARDS
    with output_folder(out, kind) as owner:
        yield owner


def read_manifest(out: Location) -> Manifest | None:
    """The manifest of an earlier ingest, if there is one. Any other manifest.json is refused."""
    if out.info().is_file or not (out / MANIFEST).exists():
        return None
    if is_shards(out) and "request" in (manifest := Manifest.read(out)).report:
        return manifest
    raise UserError(
        f"--out {out} holds a {MANIFEST} that `actwise ingest` did not write. Choose a new or "
        "empty folder."
    )


def why_not_reusable(out: Location, manifest: Manifest, asked: request.Request) -> str | None:
    if difference := request.difference(manifest, asked):
        return (
            f"{out} holds shards of other input: {difference}. Choose another --out, or replace "
            "them with `actwise ingest --overwrite`."
        )
    for file in manifest.files:
        if (out / file.name).info().size != file.size:
            return (
                f"{out / file.name} is missing or cut short. Make the shards again with "
                "`actwise ingest --overwrite`."
            )
    return None


def check_inputs(out: Location, files: Sequence[File]) -> None:
    for file in files:
        at = file.location
        is_shard = at.parent.is_within(out) and _SHARDS.writes(at.name)
        if is_shard or (at.is_within(out / DROPPED) and _DROPPED_LIST.fullmatch(at.name)):
            raise UserError(f"--out {out} would replace the source {file.name}. Choose another.")


def remove_shards(out: Location, keep_new: bool) -> None:
    """The manifest goes first. `keep_new` keeps the files that this attempt has already written."""
    if (out / MANIFEST).exists():
        (out / _REPLACING).write_record(FORMAT_VERSION, {})
        (out / MANIFEST).remove()
    if keep_new:
        return
    for child in out.children():
        if _SHARDS.writes(child.name) and child.info().is_file and child.name != DROPPED:
            child.remove()
    if not (out / DROPPED).info().is_file:
        _remove_matching(out / DROPPED, _DROPPED_LIST)


def remove_work(out: Location, keep: Sequence[Location] = ()) -> None:
    if (out / MANIFEST).exists():
        (out / _REPLACING).remove()
    _remove_matching(out / WORK, _ATTEMPT, keep)
    if (out / WORK).exists() and not (out / WORK).children():
        (out / WORK).remove()


def _remove_matching(
    folder: Location, ours: re.Pattern[str], keep: Sequence[Location] = ()
) -> None:
    """Remove these children, and the folder if they were all that it held."""
    children = folder.children()
    removed = [child for child in children if ours.fullmatch(child.name) and child not in keep]
    for child in removed:
        child.remove()
    if removed and removed == children:
        folder.remove()
