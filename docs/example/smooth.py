"""A method with settings of its own: it also penalises confident predictions."""

from dataclasses import dataclass

from actwise.fields import setting
from actwise.recipes.base import Recipe
from actwise.recipes.settings import GENERATION, Loss, RecipeSettings


@dataclass(frozen=True)
class SmoothSettings(RecipeSettings):
    losses = GENERATION | {"confidence": Loss(0.1, "the penalty on low entropy")}

    floor: float = setting(1.0, "No entropy above this is penalised.", "smooth.floor", ge=0)

    def defaults(self, backbone):
        return {"dropout": 0.0}


class Smooth(Recipe):
    Settings = SmoothSettings

    def targets(self, pieces, views, progress):
        targets, counts = super().targets(pieces, views, progress)
        return targets, counts | {"confidence": counts["generation"]}

    def sums(self, states, targets):
        log_probs = self.stack.logits(states["reply"]).float().log_softmax(-1)
        entropy = -(log_probs.exp() * log_probs).sum(-1)
        confidence = (self.settings.floor - entropy).clamp(min=0).sum()
        return super().sums(states, targets) | {"confidence": confidence}
