"""The settings of a run: those of each part, and the chosen recipe's."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    PositiveFloat,
    PositiveInt,
    SerializationInfo,
    model_serializer,
    model_validator,
)

from actwise.engine.settings import ExecutionSettings, TrainerSettings
from actwise.fields import Flag
from actwise.launch.settings import LaunchSettings
from actwise.recipes import registry
from actwise.recipes.settings import RecipeSettings
from actwise.settings import Share, Sources, flatten, validated
from actwise.shards.options import IngestOptions
from actwise.tasks.options import TaskName, TaskOptions

EXECUTION = frozenset(
    {"out", "experiment", *ExecutionSettings.model_fields, *LaunchSettings.model_fields}
)
"""Settings of how a run is carried out, not of what it learns. They may change on resume."""


class PretrainConfig(IngestOptions, LaunchSettings, TrainerSettings):
    title = "model and data"
    common: ClassVar[tuple[str, ...]] = (
        *("data", "out", "recipe", "preset", "backbone", "model", "lora"),
        *("epochs", "steps", "batch", "lr", "workers", "dry_run"),
    )
    data: Sources = Field(default_factory=list)
    """Shards, or a source to ingest first. Repeat it to mix several. Default: a small sample."""
    weights: list[PositiveFloat] = Field(default_factory=list)
    """One for each --data: its part of every batch. Default: by size."""
    out: str | None = None
    """The run's folder or URI. Default: one that is named after the settings, under
    ACTWISE_RUNS or else runs/."""
    recipe: str = "galaxy"
    """galaxy, sft, plato, dialogpt, single-input, multi-input, knowledge, bob, or a plug-in."""
    preset: Literal["tiny", "small", "base", "large"] | None = None
    """Sets the backbone and the batch. Default: large with a GPU, tiny without."""
    backbone: str | None = None
    """The Transformers model to start from: a folder, or NAME or NAME@REVISION on the hub."""
    lora: PositiveInt | None = None
    """Train adapters of this rank, and leave the backbone's own weights as they are."""
    model: str | None = None
    """An actwise run to start from instead."""
    layout: Literal["turn", "dialog", "flat"] | None = None
    """`dialog`, the default, serves a dialog's replies in one pass. `turn` is GALAXY's exact
    layout, and `flat` is a decoder's."""
    max_turn_tokens: Annotated[int, Field(ge=2)] | None = None
    """The most tokens that a turn keeps, and that a reply is given. Default: enough for 99.9% of
    the turns, as far as the backbone's positions allow."""
    max_context_tokens: Annotated[int, Field(ge=2)] | None = None
    """The most tokens of earlier turns that a reply sees. Default: the recipe's own, or enough for
    two long turns."""
    epochs: PositiveFloat | None = None
    """Passes over the training examples, where --steps is not given."""
    labeled_ratio: Share = 1.0
    """The share of labelled training dialogs that keep their labels."""
    labeled_share: Share | None = None
    """The share of each batch drawn from labelled examples. Default: their share of the data."""
    experiment: str | None = None
    """The MLflow experiment. Default: MLFLOW_EXPERIMENT_NAME, or else actwise."""
    recipe_flags: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """The stated flags of recipes, by dotted name. A sweep's may belong to several."""

    @classmethod
    def flags_of_recipe(cls, given: Mapping[str, Any]) -> dict[str, Flag]:
        """Those of the recipe that these values choose."""
        return registry.recipe_flags(str(given.get("recipe") or cls.default_recipe(given)))

    @classmethod
    def default_recipe(cls, given: Mapping[str, Any]) -> str:
        return str(cls.model_fields["recipe"].default)

    @classmethod
    def known_names(cls, given: Mapping[str, Any]) -> list[str]:
        return [
            *super().known_names(given),
            *cls.flags_of_recipe(given),
            *registry.built_in_flags(),
        ]

    @model_validator(mode="before")
    @classmethod
    def _gather_recipe_flags(cls, given: dict[str, Any]) -> dict[str, Any]:
        known = {name: first for name, (first, *_) in registry.built_in_flags().items()}
        known |= cls.flags_of_recipe(given)
        values = {name: value for name, value in given.items() if name in cls.model_fields}
        flags = {}
        for name, value in flatten({n: v for n, v in given.items() if n not in values}).items():
            if name in known:
                flags[name] = validated(name, known[name], value)
            else:
                values[name] = value  # For pydantic to refuse.
        return values | {"recipe_flags": flags}

    @model_serializer(mode="wrap")
    def _with_recipe_flags(self, dump: Any, info: SerializationInfo) -> Any:
        defaults = {name: flag.default for name, flag in registry.recipe_flags(self.recipe).items()}
        flags = self.recipe_flags
        if info.exclude_defaults:
            flags = {name: value for name, value in flags.items() if not self._is_default(name)}
        elif not info.exclude_unset:
            flags = defaults | flags
        if info.exclude_none:
            flags = {name: value for name, value in flags.items() if value is not None}
        return dump(self) | ({} if info.include else flags)

    def _is_default(self, name: str) -> bool:
        own = registry.recipe_flags(self.recipe)
        declared = [own[name]] if name in own else registry.built_in_flags()[name]
        return any(flag.default == self.recipe_flags[name] for flag in declared)

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        recipe = self.recipe_settings
        if self.weights and len(self.weights) != len(self.data):
            raise ValueError(f"Give one --weights for each of the {len(self.data)} --data.")
        if self.compile and self.zero == 3:
            raise ValueError("--compile does not work with --zero 3. Use a lower stage.")
        if self.bf16_weights and self.precision == "fp32":
            raise ValueError("--bf16_weights does not go with --precision fp32.")
        if self.model and self.backbone:
            raise ValueError("Start from --model or from --backbone, not from both.")
        if recipe.for_tasks != self.is_task:
            command = "finetune" if recipe.for_tasks else "pretrain"
            raise ValueError(f"--recipe {self.recipe} belongs to `actwise {command}`.")
        if (self.zero or 0) > recipe.max_zero:
            raise ValueError(f"--recipe {self.recipe} works up to --zero {recipe.max_zero}.")
        recipe.check(self.dotted())
        return self

    @property
    def recipe_settings(self) -> RecipeSettings:
        return registry.make_settings(self.recipe, self.recipe_flags)

    @property
    def is_task(self) -> bool:
        return False

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        own = {name: value for name, value in defaults.items() if name in type(self).model_fields}
        stated = {name: value for name, value in self.recipe_flags.items() if value is not None}
        flags = {name: value for name, value in defaults.items() if name not in own}
        update = {"recipe_flags": self.recipe_flags | flags | stated}
        return super().with_defaults(own).model_copy(update=update)

    def learning(self) -> dict[str, Any]:
        """The settings that decide what is learned, by dotted name."""
        return flatten(self.model_dump(mode="json", exclude=set(EXECUTION)))


class FinetuneConfig(PretrainConfig, TaskOptions):
    common: ClassVar[tuple[str, ...]] = ("task", "db", *PretrainConfig.common)
    task: TaskName
    """What --data holds: multiwoz, kvret, camrest, or `own` for your dialogs with states."""
    data: Sources
    """The task's files. Repeat it for several."""
    recipe: str = "supervised"
    """supervised; or, to learn from unlabelled dialogs too, jsa, pseudo-label, variational or
    self-training."""
    steps: PositiveInt | None = None
    """Optimiser steps. Default: 25 epochs, and at least 600."""
    labeled_ratio: Share = 1.0
    """The share of the training dialogs that keep their states. `supervised` drops the others."""
    best_by: str = "combined"
    """The validation metric that chooses the run's model."""

    @model_validator(mode="after")
    def _suits_a_task(self) -> Self:
        if self.weights:
            raise ValueError("--weights is for pre-training: a task's files make one set.")
        return self

    @property
    def is_task(self) -> bool:
        return True
