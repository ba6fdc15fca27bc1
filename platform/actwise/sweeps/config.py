"""The settings of a sweep."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from actwise.errors import UserError
from actwise.settings import Sources
from actwise.tasks.options import TaskName
from actwise.training.config import FinetuneConfig, PretrainConfig


class SweepConfig(FinetuneConfig):
    """The settings of `pretrain` or, with a task, of `finetune`."""

    title = "the sweep"
    common = ("data", "out", "grid", "seeds", "search", "best_by", "recipe", "model", "task")
    task: TaskName | None = None  # type: ignore[assignment]
    """Sweep fine-tuning on this task, and not pre-training."""
    data: Sources = Field(default_factory=list)
    """As for pretrain or finetune, whose defaults also hold for all the other settings."""
    grid: list[str] = Field(default_factory=lambda: ["loss.kl=0,1,5", "labeled_ratio=0.1,1"])
    """KEY=A,B,C for any setting, or config=A.yaml,B.yaml. A search also takes KEY=LOW..HIGH and
    KEY=log:LOW..HIGH. Default: loss.kl=0,1,5 by labeled_ratio=0.1,1."""
    seeds: PositiveInt = 1
    """Runs of each setting. Every setting gets the same seeds, counted up from --seed."""
    search: Literal["grid", "random", "optuna"] = "grid"
    """Try every combination, or --trials of them at random or as Optuna suggests."""
    trials: PositiveInt = 12
    """How many settings a random or Optuna search tries."""
    best_by: str = "act_f1"
    """The validation metric that ranks trials, and chooses each trial's model. For a task the
    default is combined, and for a recipe other than galaxy token_nll."""
    without_logs: bool | None = None
    """Add a trial on the labelled dialogs alone at each labelled ratio, to show what the others
    are worth. Default: on with the default grid."""
    asha: bool = False
    """Stop trials that trail others of the same labelled ratio at a quarter or half way."""
    concurrency: PositiveInt | None = None
    """The most trials at once. Default: as many as the cluster holds."""

    @classmethod
    def default_recipe(cls, given: Mapping[str, Any]) -> str:
        return (FinetuneConfig if given.get("task") else PretrainConfig).default_recipe(given)

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_its_kind(cls, given: dict[str, Any]) -> dict[str, Any]:
        recipe = given.get("recipe") or cls.default_recipe(given)
        flags = cls.flags_of_recipe(given)
        if "loss.kl" not in flags and "grid" not in given:
            raise UserError("Say what to vary, such as --grid lr=1e-4,3e-4.")
        if "trials" in given and given.get("search", "grid") == "grid":
            raise UserError(
                "--trials does nothing in a grid search, which tries every combination. "
                "Leave it out, or add --search random or optuna."
            )
        if given.get("without_logs") and (
            "loss.tag" not in flags or given.get("search", "grid") != "grid"
        ):
            raise UserError("--without_logs is for a grid search of --recipe galaxy.")
        return {"recipe": recipe} | given

    @model_validator(mode="after")
    def _suits_a_task(self) -> Self:
        """Each trial is checked instead."""
        if self.best_by == "loss":
            raise ValueError("--best_by loss cannot rank trials whose loss weights may differ.")
        return self

    @property
    def is_task(self) -> bool:
        return self.task is not None

    def run(self, *changes: Mapping[str, Any]) -> PretrainConfig:
        """The settings of one run."""
        own = SweepConfig.model_fields.keys() - FinetuneConfig.model_fields.keys()
        given = self.model_dump(exclude_unset=True, exclude=own)
        return (FinetuneConfig if self.task else PretrainConfig).parse(given, *changes)
