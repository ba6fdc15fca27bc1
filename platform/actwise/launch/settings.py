"""The settings of a job's workers, and where they end up."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from actwise.settings import Settings


class DeviceSettings(Settings):
    title = "workers"
    device: Literal["cpu", "gpu"] | None = None
    """Default: GPUs, if the machine or cluster has any, or its autoscaler can add them."""


class LaunchSettings(DeviceSettings):
    title = "workers"
    dry_run: bool = False
    """Check the settings and data, time a few steps, and print the memory and hours needed."""
    workers: PositiveInt | None = None
    """Training processes. Default: one for each GPU of the cluster, or one on its CPUs."""
    min_workers: PositiveInt | None = None
    """Go on with as few as this when nodes are lost, and grow back when they return."""
    restarts: Annotated[int, Field(ge=0)] = 4
    """Give up after so many restarts in a row that reach no new checkpoint."""
    timeout_minutes: PositiveFloat = 10.0
    """Restart the workers when one makes no progress for this long."""

    @model_validator(mode="after")
    def _has_room_to_shrink(self) -> Self:
        if self.min_workers and self.min_workers > (self.workers or 0):
            raise ValueError("--min_workers needs --workers, at least as large.")
        return self


@dataclass(frozen=True)
class Placement:
    workers: int
    cpus: int
    """For each worker."""
    gpu: bool

    @property
    def preset(self) -> str:
        """The default for this hardware."""
        return "large" if self.gpu else "tiny"

    @property
    def resource(self) -> str:
        return "GPU" if self.gpu else "CPU"

    def __str__(self) -> str:
        return f"{self.workers} {self.resource} worker{'s' * (self.workers > 1)}"


ONE_CPU = Placement(workers=1, cpus=1, gpu=False)
