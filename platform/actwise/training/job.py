"""What the driver hands to every worker, and the line that workers have back to it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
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
    tokenizer: str
    """As JSON. It is that of the shards, with any markers that the recipe adds."""
    backbone_weights: Location
    owner: str
    """The lease under which this job writes the run."""
    cuts: dict[str, int]
    """The limit on a turn's tokens, and how many training turns are over it."""
    extensions: Sequence[int] = ()
    """The lengths to which the run was raised after it had finished."""

    @property
    def steps(self) -> int:
        assert self.config.steps
        return max([self.config.steps, *self.extensions])

    def progress(self, step: int) -> float:
        """The share of the planned steps that is done. It passes 1 in an extension."""
        assert self.config.steps
        return step / self.config.steps

    def stage(self, step: int) -> tuple[float, int, int]:
        """As `PretrainConfig.stage`. Each extension is a stage, at the last one's peak rate."""
        assert self.config.steps
        for start, end in itertools.pairwise([self.config.steps, *self.extensions]):
            if start < step <= end:
                return self.config.stage(self.config.steps)[0], step - start, end - start
        return self.config.stage(step)


def mixture(config: PretrainConfig) -> Mixture:
    assert config.batch and config.layout
    by_dialog = config.traits.by_dialog
    if by_dialog is None:
        is_markov = getattr(config, "context", None) == "markov"
        by_dialog = LAYOUTS[config.layout].shares_history and not is_markov
    return Mixture(
        batch=config.batch,
        seed=config.seed,
        whole_dialogs=by_dialog,
        labeled_ratio=config.labeled_ratio,
        labeled_share=1 if config.recipe == "supervised" else config.labeled_share,
        labeled_steps=config.labeled_steps,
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
