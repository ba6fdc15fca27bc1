"""PLATO's losses and flags."""

from dataclasses import dataclass
from typing import Any

from actwise.fields import setting
from actwise.model.spec import BackboneConfig
from actwise.recipes.settings import (
    GENERATION,
    SELECTION,
    Loss,
    RecipeSettings,
    off_without,
)


@dataclass(frozen=True)
class PlatoSettings(RecipeSettings):
    losses = (
        GENERATION | {"bow": Loss(1.0, "predicting a reply's words from the latent")} | SELECTION
    )
    metrics = ("token_nll", "selection_accuracy")
    families = ("bert", "encoder")
    layout = "turn"

    latents: int = setting(
        20, "The kinds of reply. 0 has no latent.", "plato.latents", ge=0, le=128
    )

    def defaults(self, backbone: BackboneConfig) -> dict[str, Any]:
        return {"valid_examples": 256}  # Each is scored under every latent.

    def unused(self) -> dict[str, str]:
        return {} if self.latents else off_without("plato.latents", "loss.bow", "loss.selection")
