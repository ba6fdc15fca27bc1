"""A stored model as a labeller. Its tagger loads without torch."""

import functools
import tempfile
from dataclasses import dataclass
from typing import Any

import safetensors

from actwise.engine.checkpoints import model_folder
from actwise.errors import UserError
from actwise.model.spec import WEIGHTS, ModelSpec, weight_files
from actwise.recipes.registry import settings_class
from actwise.storage import Location
from actwise.tagging.tagger import Tagger
from actwise.training.run import RunRecord

_PREFIX = "tagger."
_INHERITED: tuple[str, ...] = ("acts", "mask_contacts")


@dataclass(frozen=True)
class Labeler:
    folder: Location
    spec: ModelSpec
    read_options: dict[str, Any]
    """The run's settings that change what a model sees."""

    @classmethod
    def of(cls, model: str) -> Labeler:
        folder, record = model_folder(model), RunRecord.read(Location.of(model))
        settings = record.settings if record else {}
        inherited = {name: settings[name] for name in _INHERITED if name in settings}
        labeler = cls(folder, ModelSpec.read(folder), inherited)
        if not (labeler.has_tagger or labeler.has_states):
            raise UserError(
                f"{model} has no tagger and knows no states. Leave --model out, so that the labels "
                "in --data train a tagger, or give a run of `actwise pretrain` that had labels."
            )
        return labeler

    @property
    def weights(self) -> Location:
        """The file that holds the tagger."""
        return weight_files(self.folder)[0]

    @property
    def has_states(self) -> bool:
        return settings_class(self.spec.recipe).for_tasks

    @property
    def has_tagger(self) -> bool:
        return not self.has_states and read_tagger(self.weights) is not None

    @property
    def stamp(self) -> str:
        return f"{self.weights} {_version(self.weights)}"


def read_tagger(weights: Location) -> Tagger | None:
    """A process keeps the last one, so that a worker loads it once."""
    return _read_tagger(weights, _version(weights))


def _version(file: Location) -> tuple[int, int]:
    return (info := file.info()).size, info.mtime_ns


@functools.lru_cache(maxsize=1)
def _read_tagger(weights: Location, version: tuple[int, int]) -> Tagger | None:
    with tempfile.TemporaryDirectory() as folder:
        local = weights if weights.is_local else Location.of(folder) / WEIGHTS
        if not weights.is_local:
            weights.copy_to(local)
        with safetensors.safe_open(local.path, "numpy") as file:
            names = [name for name in list(file.keys()) if name.startswith(_PREFIX)]
            arrays = {name.removeprefix(_PREFIX): file.get_tensor(name) for name in names}
    return Tagger.from_stored(arrays) if arrays else None
