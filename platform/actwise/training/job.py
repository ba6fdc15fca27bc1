"""What the driver hands to every worker, and the line that workers have back to it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from actwise.batches.layouts import LAYOUTS
from actwise.batches.sampling import Mixture
from actwise.model.spec import ModelSpec
from actwise.storage import Location
from actwise.training.config import PretrainConfig


@dataclass(frozen=True)
class Job:
    config: PretrainConfig
    """With the preset, steps and validation interval filled in."""
    run: Location
    shards: list[Location]
    spec: ModelSpec
    backbone_weights: Location
    owner: str
    """The lease under which this job writes the run."""

    @property
    def steps(self) -> int:
        assert self.config.steps
        return self.config.steps


def mixture(config: PretrainConfig) -> Mixture:
    assert config.batch
    return Mixture(
        batch=config.batch,
        seed=config.seed,
        whole_dialogs=LAYOUTS[config.layout].shares_history,
        labeled_ratio=config.labeled_ratio,
        labeled_share=config.labeled_share,
        weights=tuple(config.weights),
    )


class Supervisor(Protocol):
    """None of these may block the step."""

    restarts: int

    def say(self, text: str) -> None: ...

    def alive(self) -> None:
        """The worker is making progress."""

    def saved(self) -> None:
        """A checkpoint has been published."""

    def stop_requested(self) -> bool: ...
