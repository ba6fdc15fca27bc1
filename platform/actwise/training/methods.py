"""The settings of the losses, and of single recipes."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator
from pydantic import NonNegativeFloat as Weight

from actwise.settings import Settings

Share = Annotated[float, Field(ge=0, le=1)]


class LossWeights(Settings):
    generation: Weight = 1.0
    """Weight of next-token prediction on replies. A weight of 0 also removes a loss's cost."""
    selection: Weight = 1.0
    """Weight of telling the true reply from a random one."""
    act: Weight = 10.0
    """Weight of act prediction on labelled replies, whose loss is a mean over the acts."""
    kl: Weight = 0.5
    """Weight of the gated agreement between two dropout views."""
    own: Weight = 1.0
    """Weight of a loss that has no flag here, such as that of a recipe of your own."""

    @model_validator(mode="after")
    def _trains_something(self) -> Self:
        if not any((self.generation, self.selection, self.act, self.kl)):
            raise ValueError("At least one loss needs a weight above 0")
        return self


class TaskLossWeights(LossWeights):
    act: Weight = 1.0
    """Weight of the act head's loss, where the dialogs have acts."""
    inference: Weight = 1.0
    """Weight of the inference model's loss on states and acts."""
    reconstruction: Weight = 1.0
    """variational and self-training: weight of the loss on unlabelled turns' replies."""
    latent_kl: Weight = 0.5
    """variational: weight of the divergence between the two models on unlabelled turns."""


class Jsa(Settings):
    supervised_share: Annotated[float, Field(ge=0, lt=1)] = 0.4
    """The share of the steps that come first and use labelled dialogs alone."""
    proposals: Literal["greedy", "sampled"] = "greedy"
    """Greedy is as published. Only sampled proposals make the chain converge to the posterior."""
