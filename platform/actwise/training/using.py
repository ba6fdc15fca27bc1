"""The settings of the commands that use a trained model."""

from typing import TYPE_CHECKING, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    create_model,
)

from actwise.errors import UserError
from actwise.fields import flags_of
from actwise.generation.settings import Decoding
from actwise.launch.settings import DeviceSettings
from actwise.recipes.registry import settings_class
from actwise.settings import Settings, Sources, as_field
from actwise.shards.options import IngestOptions
from actwise.tasks.options import TaskOptions

if TYPE_CHECKING:
    from actwise.model.spec import ModelSpec


if TYPE_CHECKING:
    Decode = Settings
else:  # Each of `Decoding`'s fields, left open for the recipe's own choice.
    _OPEN = {n: f._replace(type=f.type | None, default=None) for n, f in flags_of(Decoding).items()}
    _FIELDS = {name: (flag.type, as_field(flag)) for name, flag in _OPEN.items()}
    Decode = create_model("Decode", __base__=Settings, __module__=__name__, **_FIELDS)


class EvaluateConfig(TaskOptions, DeviceSettings):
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
        is_task, changed = settings_class(spec.recipe).for_tasks, self.changed()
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
