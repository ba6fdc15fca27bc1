"""The settings of a run."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator
from pydantic import NonNegativeFloat as Weight

from actwise.recipes.catalog import Traits, traits_of
from actwise.settings import flatten
from actwise.shards.options import IngestOptions
from actwise.tasks.options import TaskName, TaskOptions
from actwise.training import methods
from actwise.training.methods import LossWeights, Share, TaskLossWeights

Sources = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]
Figure = Literal["loss", "token_nll", "act_f1", "selection_accuracy", "combined"]

EXECUTION = frozenset(
    {
        *("out", "dry_run", "workers", "min_workers", "zero", "micro_tokens", "compile"),
        *("checkpoint_every", "checkpoint_minutes", "keep_checkpoints"),
        *("restarts", "timeout_minutes", "peak_tflops", "experiment"),
    }
)
"""Settings of how a run is carried out, not of what it learns. They may change on resume."""


class PretrainConfig(IngestOptions):
    data: Sources = Field(default_factory=list)
    """Shards, or a source to ingest first. Repeat it to mix several. Default: a small sample."""
    weights: list[PositiveFloat] = Field(default_factory=list)
    """One for each --data: its part of every batch. Default: by size."""
    out: str | None = None
    """The run's folder or URI. Default: a folder under runs/ that is named after the settings."""
    recipe: str = "galaxy"
    """galaxy, plato, dialogpt, single-input, multi-input, knowledge, bob, or one of your own."""
    preset: Literal["tiny", "small", "base"] | None = None
    """Sets the backbone and the batch. Default: base with a GPU, tiny without."""
    backbone: str | None = None
    """The BERT or GPT-2 model to start from: a Hugging Face name or a folder."""
    model: str | None = None
    """An actwise run to start from instead."""
    layout: Literal["turn", "dialog", "flat"] | None = None
    """`dialog`, the default, serves a dialog's replies in one pass. `turn` is GALAXY's exact
    layout, and `flat` is GPT-2's."""
    max_turn_tokens: Annotated[int, Field(ge=2)] | None = None
    """The most tokens that a turn keeps, and that a reply is given. Default: enough for 99.9% of
    the turns, as far as the backbone's positions allow."""
    max_context_tokens: Annotated[int, Field(ge=2)] | None = None
    """The most tokens of earlier turns that a reply sees. Default: the recipe's own, or enough for
    two long turns."""
    steps: PositiveInt | None = None
    """Optimiser steps. Default: three epochs, and at least 150."""
    epochs: PositiveFloat | None = None
    """Passes over the training examples, where --steps is not given."""
    batch: PositiveInt | None = None
    """Examples (predicted replies) per step, over all workers."""
    lr: PositiveFloat | None = None
    """The peak learning rate. Default: 3e-3 to 1e-4, by the model's width."""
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
    plato: methods.Plato = Field(default_factory=methods.Plato)
    dialogpt: methods.DialoGpt = Field(default_factory=methods.DialoGpt)
    transfer: methods.Transfer = Field(default_factory=methods.Transfer)
    knowledge: methods.Knowledge = Field(default_factory=methods.Knowledge)
    bob: methods.Bob = Field(default_factory=methods.Bob)
    gate: bool = True
    """Keep unlabelled replies that fit no act out of the KL term."""
    pseudo_labels_after: Share | None = None
    """After this share of the steps, train unlabelled replies on the model's own predicted acts."""
    softmax: Literal["sampled", "full"] = "sampled"
    """Train against about 3,300 tokens at a step, or against all. Validation always uses all."""
    precision: Literal["fp32", "bf16"] | None = None
    """Default: bf16 where the hardware has it."""
    valid_every: PositiveInt | None = None
    """Steps between validations. Default: a quarter of the run, within 50 to 2000."""
    valid_examples: PositiveInt | None = None
    """The most replies that a validation scores. Default: 2048, and 256 for plato."""
    best_by: Figure = "loss"
    """The validation figure that chooses the run's model."""
    experiment: str | None = None
    """The MLflow experiment. Default: MLFLOW_EXPERIMENT_NAME, or else actwise."""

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
        if self.model and self.backbone:
            raise ValueError("Start from --model or from --backbone, not from both.")
        if self.traits.for_tasks != self.is_task:
            command = "finetune" if self.traits.for_tasks else "pretrain"
            raise ValueError(f"--recipe {self.recipe} belongs to `actwise {command}`.")
        if self.zero > (most := self.traits.most_zero):
            raise ValueError(f"--recipe {self.recipe} works up to --zero {most}.")
        return self

    @property
    def traits(self) -> Traits:
        return traits_of(self.recipe)

    def recipe_options(self) -> dict[str, Any]:
        """The recipe's own group of settings."""
        group = self.traits.options
        return dict(getattr(self, group).model_dump()) if group else {}

    @property
    def is_task(self) -> bool:
        return False

    @property
    def labeled_steps(self) -> int:
        """The length of a first stage on labelled examples alone."""
        return 0

    def stage(self, step: int) -> tuple[float, int, int]:
        """The peak rate of a step's stage, the step's number within it, and its length."""
        assert self.lr and self.steps
        return self.lr, step, self.steps

    def error(self, figure: float) -> float:
        """The value of `best_by`, signed so that lower is better."""
        return figure if self.best_by in ("loss", "token_nll") else -figure

    def learning(self) -> dict[str, Any]:
        """The settings that decide what is learned, by dotted name."""
        return flatten(self.model_dump(mode="json", exclude=set(EXECUTION)))


class FinetuneConfig(PretrainConfig, TaskOptions):
    task: TaskName
    """The benchmark that --data holds, or `own` for your dialogs with states."""
    data: Sources
    """The task's files. Repeat it for several."""
    recipe: str = "supervised"
    """supervised; or, to learn from unlabelled dialogs too, jsa, pseudo-label, variational or
    self-training."""
    steps: PositiveInt | None = None
    """Optimiser steps. Default: 25 epochs, and at least 600."""
    labeled_ratio: Share = 1.0
    """The share of the training dialogs that keep their states. `supervised` drops the others."""
    context: Literal["dialog", "markov"] | None = None
    """What a turn sees: all earlier ones, or the last state and reply. Default: `dialog` for
    supervised GPT-2, as in UBAR, and else `markov`."""
    vocabulary: Literal["task", "full"] | None = None
    """`task` writes only tokens of the training dialogs and entities, which makes a small model
    several times as fast. Default: `task` up to width 256."""
    swap_values: Share = 0.5
    """The chance that a value in a training example gives way to another of its slot, in the
    words and the states alike. 0 trains on the dialogs as they are."""
    loss: TaskLossWeights = Field(default_factory=TaskLossWeights)
    jsa: methods.Jsa = Field(default_factory=methods.Jsa)
    best_by: Figure = "combined"
    """The validation figure that chooses the run's model."""

    @model_validator(mode="after")
    def _suits_a_task(self) -> Self:
        if self.weights:
            raise ValueError("--weights is for pre-training: a task's files make one set.")
        if self.traits.infers and (self.context == "dialog" or self.gold.booking):
            raise ValueError(
                f"--recipe {self.recipe} needs --context markov and no --gold.booking."
            )
        return self

    @property
    def is_task(self) -> bool:
        return True

    @property
    def labeled_steps(self) -> int:
        return round(self.jsa.supervised_share * (self.steps or 0)) if self.traits.infers else 0

    def stage(self, step: int) -> tuple[float, int, int]:
        peak, _, steps = super().stage(step)
        if not self.traits.infers:
            return peak, step, steps
        if step <= (first := self.labeled_steps):
            return peak, step, first
        return peak * self.jsa.lr_share, step - first, steps - first
