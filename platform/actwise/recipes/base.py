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


class Recipe(nn.Module, ABC):
    """A method's sequences, heads and losses.

    `forward` returns sums, never means: the trainer divides each by its count over the global
    batch. It must use every weight on every call, if only on no rows, or ZeRO would hang.
    """

    losses: ClassVar[tuple[str, ...]]
    """The sums that are trained on. Any others are only logged."""

    def __init__(self, spec: ModelSpec, method: Method | None = None) -> None:
        super().__init__()
        self.spec = spec
        self.method = method or Method()
        self.weights = dict.fromkeys(self.losses, 1.0) | dict(self.method.weights)
        self.layout = LAYOUTS[spec.layout](spec.bos, spec.eos)
        self.stack = Stack(spec)

    @abstractmethod
    def views(self, training: bool) -> Views:
        """The outputs that training, or scoring, reads."""

    @abstractmethod
    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[Any, dict[str, int]]:
        """A dataclass of what the losses compare with, and the counts that divide them."""

    @abstractmethod
    def sums(self, states: Mapping[str, Tensor], targets: Any) -> dict[str, Tensor]: ...

    @abstractmethod
    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        """Held-out figures from the totals of a pass. One with nothing to score is None."""

    @abstractmethod
    def act_logits(self, states: Mapping[str, Tensor]) -> Tensor:
        """[replies, acts]"""

    def forward(self, batch: MicroBatch, precision: str = "fp32") -> dict[str, Tensor]:
        with torch.autocast(batch.pack.tokens.device.type, torch.bfloat16, precision == "bf16"):
            states = self.stack(batch.pack, self.method.dropout if self.training else 0.0)
            return self.sums(states, batch.targets)

    def micro_batches(
        self,
        excerpts: Sequence[Excerpt],
        compute: Compute,
        training: bool = True,
        progress: float = 0.0,
    ) -> list[MicroBatch]:
        """`progress` is the share of the run that is done, this step included."""
        views = self.views(training)
        pieces = [piece for excerpt in excerpts for piece in self.layout.pieces(excerpt, views)]
        groups = fill(pieces, Piece.rows, compute.micro_tokens)
        return [self._collate(group, views, compute, progress) for group in groups]

    def _collate(
        self, pieces: Sequence[Piece], views: Views, compute: Compute, progress: float
    ) -> MicroBatch:
        passages = [passage for piece in pieces for passage in piece.passages]
        packed = to_device(pack(passages, READS, compute.granule), compute.device)
        targets, counts = self.targets(pieces, views, progress)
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
        return sum(sums[name] * (self.weights[name] / max(counts[name], 1)) for name in self.losses)
