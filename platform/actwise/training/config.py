"""The settings of a pre-training run, and of scoring its model."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator
from pydantic import NonNegativeFloat as Weight

from actwise.settings import Settings, flatten
from actwise.shards.options import IngestOptions

Share = Annotated[float, Field(ge=0, le=1)]
Sources = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]

PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {
        "backbone": "google/bert_uncased_L-2_H-128_A-2",
        "batch": 32,
        "lr": 3e-3,
        "dropout": 0.1,
    },
    "small": {
        "backbone": "sentence-transformers/all-MiniLM-L6-v2",
        "batch": 64,
        "lr": 3e-4,
        "dropout": 0.1,
    },
    "base": {"backbone": "google-bert/bert-base-uncased", "batch": 256, "lr": 1e-4, "dropout": 0.3},
}

EXECUTION = frozenset(
    {
        *("out", "dry_run", "workers", "min_workers", "zero", "micro_tokens", "compile"),
        *("checkpoint_every", "checkpoint_minutes", "keep_checkpoints"),
        *("restarts", "timeout_minutes", "peak_tflops"),
    }
)
"""Settings of how a run is carried out, not of what it learns. They may change on resume."""


class LossWeights(Settings):
    generation: Weight = 1.0
    """Weight of next-token prediction on replies. A weight of 0 also removes a loss's cost."""
    selection: Weight = 1.0
    """Weight of telling the true reply from a random one."""
    act: Weight = 10.0
    """Weight of act prediction on labelled replies, whose loss is a mean over the acts."""
    kl: Weight = 0.5
    """Weight of the gated agreement between two dropout views."""

    @model_validator(mode="after")
    def _trains_something(self) -> Self:
        if not any(self.model_dump().values()):
            raise ValueError("At least one loss needs a weight above 0")
        return self


class PretrainConfig(IngestOptions):
    data: Sources = Field(default_factory=list)
    """Shards, or a source to ingest first. Repeat it to mix several. Default: a small sample."""
    weights: list[PositiveFloat] = Field(default_factory=list)
    """One for each --data: its part of every batch. Default: by size."""
    out: str | None = None
    """The run's folder or URI. Default: a folder under runs/ that is named after the settings."""
    recipe: Literal["galaxy"] = "galaxy"
    """The training method."""
    preset: Literal["tiny", "small", "base"] | None = None
    """Sets the backbone, batch, lr and dropout. Default: base with a GPU, tiny without."""
    backbone: str | None = None
    """The BERT model to start from: a Hugging Face name or a folder."""
    layout: Literal["turn", "dialog"] = "dialog"
    """`dialog` serves a dialog's replies in one pass; `turn` is GALAXY's exact layout."""
    steps: PositiveInt | None = None
    """Optimiser steps. Default: three epochs, and at least 150."""
    epochs: PositiveFloat | None = None
    """Passes over the training examples, where --steps is not given."""
    batch: PositiveInt | None = None
    """Examples (predicted replies) per step, over all workers."""
    lr: PositiveFloat | None = None
    """The peak learning rate."""
    warmup: Share = 0.1
    """The share of steps over which the rate rises, before it falls linearly to 0."""
    weight_decay: Weight = 0.0
    """AdamW's decay."""
    clip: PositiveFloat = 5.0
    """The limit on the gradient's norm."""
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Dropout on attention, hidden units and residual branches."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Decides the order of examples, the hidden labels, new weights and dropout."""
    labeled_ratio: Share = 1.0
    """The share of labelled training dialogs that keep their labels."""
    labeled_share: Share | None = None
    """The share of each batch drawn from labelled examples. Default: their share of the data."""
    loss: LossWeights = Field(default_factory=LossWeights)
    gate: bool = True
    """Keep unlabelled replies that fit no act out of the KL term."""
    pseudo_labels_after: Share | None = None
    """After this share of the steps, train unlabelled replies on the model's own predicted acts."""
    precision: Literal["fp32", "bf16"] | None = None
    """Default: bf16 where the hardware has it."""
    valid_every: PositiveInt | None = None
    """Steps between validations. Default: a quarter of the run, within 50 to 2000."""
    valid_examples: PositiveInt = 2048
    """The most replies that a validation scores."""
    best_by: Literal["loss", "token_nll", "act_f1", "selection_accuracy"] = "loss"
    """The validation figure that chooses the run's model."""
    experiment: str = "actwise"
    """The MLflow experiment."""

    dry_run: bool = False
    """Check the settings and data, time a few steps, and print the memory and hours needed."""
    workers: PositiveInt | None = None
    """Training processes. Default: one for each GPU of the cluster, or one on its CPUs."""
    min_workers: PositiveInt | None = None
    """Go on with as few as this when nodes are lost, and grow back when they return."""
    zero: Annotated[int, Field(ge=0, le=3)] = 1
    """The DeepSpeed ZeRO stage, 0 to 3."""
    micro_tokens: PositiveInt | None = None
    """Tokens per micro-batch. Lower it to save memory. Default: fitted to the device."""
    compile: bool | None = None
    """Use torch.compile. Default: on GPUs, for runs of 2000 steps or more, below ZeRO 3."""
    checkpoint_every: PositiveInt | None = None
    """Also save after every so many steps."""
    checkpoint_minutes: PositiveFloat = 15.0
    """The longest time between checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 2
    """How many of the latest checkpoints to keep, besides the best."""
    restarts: Annotated[int, Field(ge=0)] = 4
    """Give up after so many restarts in a row that reach no new checkpoint."""
    timeout_minutes: PositiveFloat = 10.0
    """Restart the workers when one makes no progress for this long."""
    peak_tflops: PositiveFloat | None = None
    """One worker's peak, of which utilisation is a share. Default: a measured matrix product."""

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.weights and len(self.weights) != len(self.data):
            raise ValueError(f"Give one --weights for each of the {len(self.data)} --data.")
        if self.min_workers and self.min_workers > (self.workers or 0):
            raise ValueError("--min_workers needs --workers, at least as large.")
        if self.compile and self.zero == 3:
            raise ValueError("--compile does not work with --zero 3. Use a lower stage.")
        return self

    def error(self, figure: float) -> float:
        """The value of `best_by`, signed so that lower is better."""
        return figure if self.best_by in ("loss", "token_nll") else -figure

    def learning(self) -> dict[str, Any]:
        """The settings that decide what is learned, by dotted name."""
        return flatten(self.model_dump(mode="json", exclude=set(EXECUTION)))


class EvaluateConfig(IngestOptions):
    model: str
    """A run, or one of its model or checkpoint folders."""
    data: Sources = Field(default_factory=list)
    """Shards, or a source to ingest first. Default: the run's own data."""
    split: Literal["train", "valid", "test"] = "valid"
    """The part of the data to score."""
    examples: PositiveInt | None = None
    """The most replies to score. Default: as the run's validation on `valid`, else all."""
    precision: Literal["fp32", "bf16"] | None = None
    """Default: the run's."""
