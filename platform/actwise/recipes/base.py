"""What the trainer needs from a method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from actwise.batches.layouts import LAYOUTS, READS, Excerpt, Piece, Views
from actwise.batches.packing import Pack, fill, pack
from actwise.model.devices import to_device
from actwise.model.spec import ModelSpec
from actwise.model.stack import Stack
from actwise.shards.format import ASSISTANT, USER
from actwise.shards.reading import Turn


@dataclass(frozen=True)
class Compute:
    """How a step is carried out. None of it changes the objective."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "fp32"
    micro_tokens: int = 2048

    @property
    def granule(self) -> int:
        """A GPU gains more from few large attention calls than it loses to their padding."""
        return 16 if self.device.type == "cpu" else 64


@dataclass
class MicroBatch:
    pack: Pack[Tensor]
    targets: Any
    counts: dict[str, int]
    """For each sum that the recipe returns, what this micro-batch adds to its divisor.
    Also its `examples`, `tokens` and `flops`."""


class Recipe(nn.Module, ABC):
    """A method's sequences, heads and losses.

    `forward` returns sums, never means: the trainer divides each by its count over the global
    batch. It must use every weight on every call, if only on no rows, or ZeRO would hang.
    """

    losses: ClassVar[tuple[str, ...]]
    """The sums that are trained on. Any others are only logged."""

    def __init__(
        self, spec: ModelSpec, weights: Mapping[str, float] | None = None, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.spec = spec
        self.weights = dict(weights or dict.fromkeys(self.losses, 1.0))
        self.dropout = dropout
        self.layout = LAYOUTS[spec.layout](spec.bos, spec.eos)
        self.stack = Stack(spec)

    @abstractmethod
    def views(self, training: bool) -> Views:
        """The outputs that training, or scoring, reads."""

    @abstractmethod
    def targets(self, pieces: Sequence[Piece], views: Views) -> tuple[Any, dict[str, int]]:
        """A dataclass of what the losses compare with, and the counts that divide them."""

    @abstractmethod
    def sums(self, states: Mapping[str, Tensor], targets: Any) -> dict[str, Tensor]: ...

    @abstractmethod
    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        """Held-out figures from the totals of a pass. One with nothing to score is None."""

    @abstractmethod
    def predicted_acts(self, states: Mapping[str, Tensor]) -> list[str]:
        """The acts of the one reply that `states` belong to."""

    def forward(self, batch: MicroBatch, precision: str = "fp32") -> dict[str, Tensor]:
        with torch.autocast(batch.pack.tokens.device.type, torch.bfloat16, precision == "bf16"):
            states = self.stack(batch.pack, self.dropout if self.training else 0.0)
            return self.sums(states, batch.targets)

    def micro_batches(
        self, excerpts: Sequence[Excerpt], compute: Compute, training: bool = True
    ) -> list[MicroBatch]:
        views = self.views(training)
        pieces = [piece for excerpt in excerpts for piece in self.layout.pieces(excerpt, views)]
        groups = fill(pieces, Piece.rows, compute.micro_tokens)
        return [self._collate(group, views, compute) for group in groups]

    def _collate(self, pieces: Sequence[Piece], views: Views, compute: Compute) -> MicroBatch:
        passages = [passage for piece in pieces for passage in piece.passages]
        packed = to_device(pack(passages, READS, compute.granule), compute.device)
        targets, counts = self.targets(pieces, views)
        counts |= {
            "examples": sum(len(piece.replies) for piece in pieces),
            "tokens": len(packed.tokens),
            "flops": self.stack.flops(packed, packed.read_counts["reply"]),
        }
        return MicroBatch(packed, to_device(targets, compute.device), counts)

    def idle_batch(self, compute: Compute) -> MicroBatch:
        """The least work that runs every module, for a rank that must keep step with others."""
        token = np.array([self.spec.eos])
        excerpt = Excerpt([Turn(token, USER), Turn(token, ASSISTANT, True)], [1], {1: token})
        return self.micro_batches([excerpt], compute, training=False)[0]

    def objective(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> Any:
        return sum(
            sums[name] * (self.weights[name] / max(counts[name], 1)) for name in self.losses
        )
