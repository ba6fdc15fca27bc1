"""A run's checkpoints. Each is a model folder plus Adam's state, whole and unpartitioned.

A checkpoint exists once its record does. That is written last, and holds the files' checksums.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from actwise.errors import Damaged, UserError
from actwise.model.spec import SPEC
from actwise.shards.format import checksum
from actwise.storage import Location

FORMAT_VERSION = 1
RECORD, OPTIMIZER, MODEL = "checkpoint.json", "optimizer.safetensors", "model"


@dataclass(frozen=True)
class Checkpoint:
    step: int
    skipped: int = 0
    """Steps that were not applied, so Adam has counted `step - skipped`."""
    skipped_in_a_row: int = 0
    validation: dict[str, Any] | None = None
    error: float | None = None
    """The validation metric that ranks models. Lower is better."""
    initial_loss: float | None = None
    """On a fixed sample of training examples, before the first step. It shows divergence."""
    kernels: dict[str, bool] | None = None
    """Those that the run chose on its GPUs."""
    checksums: dict[str, str] = field(default_factory=dict)


class Checkpoints:
    def __init__(self, run: Location) -> None:
        self.root = run / "checkpoints"

    def folder(self, checkpoint: Checkpoint) -> Location:
        return self.root / f"step-{checkpoint.step:09d}"

    def published(self) -> list[Checkpoint]:
        """Oldest first."""
        return [found for folder in self.root.children() if (found := _read(folder))]

    def best(self) -> Checkpoint | None:
        return _best(self.published())

    def latest_whole(self, say: Callable[[str], None]) -> Checkpoint | None:
        """The checkpoint to resume from. Damaged later ones are withdrawn."""
        for folder in reversed(self.root.children()):
            if (folder / RECORD).exists() and (found := self._if_whole(folder, say)):
                return found
        return None

    def best_whole(self, say: Callable[[str], None]) -> Checkpoint | None:
        while best := self.best():
            if self._if_whole(self.folder(best), say):
                return best
        return self.latest_whole(say)

    def publish(self, checkpoint: Checkpoint, checksums: Mapping[str, str]) -> None:
        """Call this once the files in its folder are whole."""
        fields = dataclasses.asdict(checkpoint) | {"checksums": dict(checksums)}
        record = self.folder(checkpoint) / RECORD
        record.write_record(FORMAT_VERSION, fields | {"checksum": _digest(fields)})

    def prune(self, keep: int) -> None:
        published = self.published()
        kept = [found for found in (*published[-keep:], _best(published)) if found]
        names = {self.folder(found).name for found in kept}
        for folder in self.root.children():
            if folder.name.startswith("step-") and folder.name not in names:
                (folder / RECORD).remove()
                folder.remove()

    def _if_whole(self, folder: Location, say: Callable[[str], None]) -> Checkpoint | None:
        found = _read(folder)
        if found and all(
            (folder / name).exists() and (folder / name).checksum() == expected
            for name, expected in found.checksums.items()
        ):
            return found
        say(f"{folder} is damaged, so an earlier state takes its place.")
        (folder / RECORD).remove()
        return None


def model_folder(where: str | os.PathLike[str] | Location) -> Location:
    """A model folder itself, a finished run's model, or an unfinished run's best so far."""
    where = Location.of(where)
    if not where.info().is_file:
        for folder in (where, where / MODEL):
            if (folder / SPEC).exists():
                return folder
        checkpoints = Checkpoints(where)
        if found := checkpoints.best() or next(reversed(checkpoints.published()), None):
            return checkpoints.folder(found)
    raise UserError(f"{where} holds no model. Give --model the --out of an `actwise pretrain`.")


def _best(checkpoints: list[Checkpoint]) -> Checkpoint | None:
    ranked = [found for found in checkpoints if found.error is not None]
    return min(ranked, key=lambda found: found.error or 0.0, default=None)


def _read(folder: Location) -> Checkpoint | None:
    try:
        fields = (folder / RECORD).read_record(FORMAT_VERSION)
    except FileNotFoundError, NotADirectoryError, Damaged:
        return None
    return Checkpoint(**fields) if fields.pop("checksum", None) == _digest(fields) else None


def _digest(fields: Mapping[str, Any]) -> str:
    return checksum(json.dumps(fields).encode())
