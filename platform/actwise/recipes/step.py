"""What the trainer and a recipe hand each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from actwise.batches.packing import Pack


@dataclass(frozen=True)
class Compute:
    """How a step is carried out. None of it changes the objective."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "fp32"
    micro_tokens: int = 2048

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16")


@dataclass(frozen=True)
class Method:
    """The choices that shape the objective."""

    weights: Mapping[str, float] = field(default_factory=dict)
    dropout: float = 0.0
    gate: bool = True
    pseudo_labels_after: float | None = None
    """A share of the run."""


@dataclass
class MicroBatch:
    pack: Pack[Tensor]
    targets: Any
    counts: dict[str, int]
    """For each sum that the recipe returns, what this micro-batch adds to its divisor.
    Also its `examples`, `tokens` and `flops`."""


@dataclass(frozen=True)
class Step:
    number: int = 1
    progress: float = 1.0
    seed: int = 0
    """Differs from step to step, and is the same on every rank."""
    gather: Callable[[Any], list[Any]] = lambda value: [value]
    """Each rank's value. All ranks must call it equally often."""
