"""DialoGPT's losses and flags."""

from dataclasses import dataclass

from actwise.batches.layouts import Limits
from actwise.fields import setting
from actwise.recipes.settings import (
    GENERATION,
    FlatSettings,
    Loss,
    off_without,
)


@dataclass(frozen=True)
class DialoGptSettings(FlatSettings):
    losses = GENERATION | {"backward": Loss(1.0, "the backward model's loss")}
    limits = Limits(128, carried=160)

    mmi: bool = setting(
        False, "Rerank by a backward model, which doubles the cost.", "dialogpt.mmi"
    )

    def unused(self) -> dict[str, str]:
        return {} if self.mmi else off_without("dialogpt.mmi", "loss.backward")

    def samples_whole_dialogs(self, layout: str) -> bool:
        return True
