"""What the trainer and a recipe hand each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from actwise.batches.packing import Pack


@dataclass(frozen=True)
class Method:
    """A run's choices that a stored model does not keep."""

    weights: Mapping[str, float] = field(default_factory=dict)
    """Of the losses. One that is left out weighs 1."""
    dropout: float = 0.0


@dataclass
class Targets:
    labels: Tensor
    """[reply tokens]"""


@dataclass
class MicroBatch[TargetsT: Targets = Any]:
    pack: Pack[Tensor]
    targets: TargetsT
    counts: dict[str, int]
    """For each sum that the recipe returns, what this micro-batch adds to its divisor.
    Also its `examples` and `tokens`."""


@dataclass(frozen=True)
class Step:
    number: int = 1
    progress: float = 1.0
    seed: int = 0
    """Differs from step to step, and is the same on every rank."""
    gather: Callable[[Any], list[Any]] = lambda value: [value]
    """Each rank's value. All ranks must call it equally often."""
