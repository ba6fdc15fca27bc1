"""The recipes by name, and what a driver must know of each without importing torch."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import pkgutil
from dataclasses import dataclass, field
from typing import Any

from actwise.batches.layouts import Limits
from actwise.errors import UserError

PLUGINS = "actwise.recipes"
"""The group of entry points under which another package offers its recipes."""


@dataclass(frozen=True)
class Traits:
    where: str
    """`module:Class`"""
    options: str | None = None
    """The group of settings that it reads."""
    family: str = "bert"
    """Of the backbone that it starts from by default."""
    layout: str | None = None
    """The only one that it can use."""
    limits: Limits = field(default_factory=Limits)
    markers: int = 0
    """Tokens that it adds after the vocabulary."""
    by_dialog: bool | None = None
    """Whether batches hold whole dialogs. By default they do where the layout gains from it."""
    most_zero: int = 1
    """Higher stages need every rank to run the same modules once each."""
    best_by: str = "token_nll"
    """What ranks a sweep's trials."""
    needs: tuple[str, ...] = ()
    """What the data must have beside its turns."""
    for_tasks: bool = False
    infers: bool = False
    """Whether it learns from a task's unlabelled dialogs, after a supervised stage."""

    def load(self) -> Any:
        return pkgutil.resolve_name(self.where)


def _traits(where: str, **traits: Any) -> Traits:
    return Traits(f"actwise.recipes.{where}", **traits)


_TASK = _traits(
    "supervised:Supervised", limits=Limits(191, 768, 768, 384), best_by="combined", for_tasks=True
)


def _latent(where: str) -> Traits:
    where = f"actwise.recipes.{where}"
    return dataclasses.replace(_TASK, where=where, options="jsa", by_dialog=True, infers=True)


RECIPES = {
    "galaxy": _traits("galaxy:Galaxy", most_zero=3, best_by="act_f1"),
    "supervised": _TASK,
    "jsa": _latent("jsa:Jsa"),
    "pseudo-label": _latent("latent:PseudoLabel"),
    "variational": _latent("straight_through:Variational"),
    "self-training": _latent("straight_through:SelfTraining"),
}


def traits_of(name: str) -> Traits:
    if name in RECIPES:
        return RECIPES[name]
    plugins = importlib.metadata.entry_points(group=PLUGINS)
    if name not in plugins.names:
        raise UserError(
            f"Unknown recipe '{name}'. The recipes are {', '.join([*RECIPES, *plugins.names])}. "
            "One from another package needs that package installed."
        )
    return Traits(plugins[name].value)
