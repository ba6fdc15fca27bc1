"""The losses and flags of knowledge-grounded generation."""

from dataclasses import dataclass

from actwise.batches.layouts import Limits
from actwise.fields import setting
from actwise.recipes.settings import (
    GENERATION,
    FlatSettings,
    Loss,
    off_without,
)

SENTENCE_TOKENS = 64
"""Of each sentence that the generator reads."""


@dataclass(frozen=True)
class KnowledgeSettings(FlatSettings):
    losses = GENERATION | {"pick": Loss(1.0, "the selector's loss")}
    limits = Limits(64)
    markers = 3
    needs = "knowledge"

    select: bool = setting(
        True, "Train a selector, or else read all that fits.", "knowledge.select"
    )
    picks: int = setting(1, "The most sentences to select.", "knowledge.picks", ge=1, le=4)
    warmup_share: float = setting(
        0.5, "The share of the steps on pseudo ground truth.", "knowledge.warmup_share", ge=0, le=1
    )
    last_chance: float = setting(
        0.3, "After those, its chance decays from 1 to this.", "knowledge.last_chance", gt=0, le=1
    )

    def unused(self) -> dict[str, str]:
        dependents = "loss.pick", "knowledge.warmup_share", "knowledge.last_chance"
        return {} if self.select else off_without("knowledge.select", *dependents)

    def positions_needed(self, turn: int, context: int) -> int:
        return self.picks * (SENTENCE_TOKENS + 1) + context + turn + 1
