"""The defaults of supervised fine-tuning."""

from dataclasses import dataclass
from typing import Any

from actwise.model.spec import BackboneConfig
from actwise.recipes.settings import RecipeSettings


@dataclass(frozen=True)
class SftSettings(RecipeSettings):
    family = "decoder"
    metrics = ("token_nll",)

    def defaults(self, backbone: BackboneConfig) -> dict[str, Any]:
        return {"dropout": 0.0}
