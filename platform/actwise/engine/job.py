"""What the driver hands to every rank, and the line that ranks have back to it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from actwise.batches.sampling import Mixture
from actwise.engine.settings import TrainerSettings
from actwise.model.spec import ModelSpec
from actwise.recipes.settings import Stage
from actwise.storage import Location
from actwise.tasks.options import TaskOptions

SCRATCH = ".work"


@dataclass(frozen=True)
class Job:
    settings: TrainerSettings
    """With every default filled in."""
    loss_weights: Mapping[str, float]
    mixture: Mixture
    stages: Sequence[Stage]
    """The recipe's, and then one for each time that the finished run was extended."""
    task: TaskOptions | None
    spec: ModelSpec
    tokenizer: str
    """As JSON. It is that of the shards, with any markers that the recipe adds."""
    shards: list[Location]
    run: Location
    owner: str
    """The lease under which this job writes the run."""

    @property
    def backbone_folder(self) -> Location:
        """It holds the safetensors files to start from, and nothing else."""
        return self.run / SCRATCH / "backbone"

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages)

    def progress(self, step: int) -> float:
        """The share of the planned steps that is done. It passes 1 in an extension."""
        assert self.settings.steps
        return step / self.settings.steps

    def learning_rate(self, step: int) -> float:
        """In each stage linear up, then linear down. No step is wasted at 0."""
        assert self.settings.lr
        for stage in self.stages:
            if step <= stage.steps:
                break
            step -= stage.steps
        warmup = max(1, math.ceil(self.settings.warmup * stage.steps))
        falling = (stage.steps + 1 - step) / (stage.steps + 1 - warmup)
        return self.settings.lr * stage.lr_share * min(step / warmup, falling)


class Supervisor:
    """Whoever runs the ranks. This one ignores all that it hears."""

    restarts = 0
    halvings = 0
    """Of the micro-batch: one for each time that memory ran out."""

    def say(self, text: str) -> None:
        """A message for the user."""

    def alive(self) -> None:
        """The rank is making progress."""

    def validated(self, metrics: Mapping[str, Any]) -> None:
        """Every rank calls this together."""

    def saved(self) -> None:
        """A checkpoint has been published."""

    def stop_requested(self) -> bool:
        return False
