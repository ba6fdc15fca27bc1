"""The settings of the commands that use a trained model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from actwise.errors import UserError
from actwise.recipes.catalog import traits_of
from actwise.settings import Settings
from actwise.shards.options import IngestOptions
from actwise.tasks.options import TaskOptions
from actwise.training.config import Sources

if TYPE_CHECKING:
    from actwise.model.spec import ModelSpec


class Decode(Settings):
    """Each defaults to the recipe's own choice."""

    beams: Annotated[int, Field(ge=1, le=256)] | None = None
    """The width of a beam search."""
    temperature: NonNegativeFloat | None = None
    """Sample at this temperature. 0 takes the likeliest token."""
    top_k: NonNegativeInt | None = None
    """Sample among so many likeliest tokens."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """Sample among the likeliest tokens that make up this probability."""
    repetition_penalty: PositiveFloat | None = None
    """Above 1, tokens that the reply already has become less likely."""
    no_repeat_ngram: NonNegativeInt | None = None
    """No run of so many tokens comes twice in a reply."""
    min_tokens: NonNegativeInt | None = None
    """The shortest reply."""
    max_tokens: PositiveInt | None = None
    """The longest reply."""
    length_penalty: NonNegativeFloat | None = None
    """Above 0, a beam search prefers longer replies."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    """Decides the samples."""
    candidates: Annotated[int, Field(ge=1, le=256)] | None = None
    """plato, and dialogpt with a backward model: how many replies to choose among."""


class EvaluateConfig(TaskOptions):
    model: str
    """A run, or one of its model or checkpoint folders."""
    data: Sources = Field(default_factory=list)
    """Shards, or a source to ingest first. Default: the run's own data."""
    split: Literal["train", "valid", "test"] | None = None
    """The part of the data to score. Default: test for a task that has one, and else valid."""
    examples: PositiveInt | None = None
    """The most replies to score. Default: as the run's validation on `valid`, else all."""
    precision: Literal["fp32", "bf16"] | None = None
    """Default: the run's."""
    decode: Decode = Field(default_factory=Decode)
    replies: NonNegativeInt = 200
    """How many replies to write and score against the true ones, outside a task."""
    judge: str | None = None
    """An inference model for C.Score, such as cross-encoder/nli-MiniLM2-L6-H768."""
    out: str | None = None
    """Where the replies go. Default for a task: predictions-SPLIT.json in the run."""
    workers: PositiveInt = 1
    """Above 1, decoding is spread over a Ray cluster."""

    def refuse_unused(self, spec: ModelSpec) -> None:
        """Refuse a flag that would do nothing with this model."""
        is_task, changed = traits_of(spec.recipe).for_tasks, self.changed()
        if self.task and not is_task:
            raise UserError(
                f"{self.model} has not learned a task. Run `actwise finetune --model` on it first."
            )
        unused = dict.fromkeys(
            ("replies", "judge") if is_task else ("db", "gold", "scorer"),
            f"with a model of --recipe {spec.recipe}",
        )
        if not self.data:
            unused |= dict.fromkeys([*IngestOptions.model_fields, "db"], "without --data")
        if not self.replies:
            unused |= dict.fromkeys(("out", "judge", "decode", "workers"), "with --replies 0")
        for name in changed:
            if reason := unused.get(name.partition(".")[0]):
                raise UserError(f"--{name} does nothing {reason}. Leave it out.")


class ScoreConfig(TaskOptions):
    predictions: str
    """A JSON file that maps each dialog's id to its turns' `response` and `state`."""
    data: Sources
    """The task's own files."""
    split: Literal["train", "valid", "test"] = "test"
    """The dialogs that the predictions are for."""
