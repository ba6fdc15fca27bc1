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
    valid_examples: int = 2048
    needs: str | None = None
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


def _flat(
    where: str, options: str, limits: Limits, by_dialog: bool = False, **traits: Any
) -> Traits:
    common = {"family": "gpt2", "layout": "flat", "by_dialog": by_dialog}
    return _traits(where, options=options, limits=limits, **common, **traits)


def _latent(where: str) -> Traits:
    where = f"actwise.recipes.{where}"
    return dataclasses.replace(_TASK, where=where, options="jsa", by_dialog=True, infers=True)


RECIPES = {
    "galaxy": _traits("galaxy:Galaxy", most_zero=3, best_by="act_f1"),
    "plato": _traits("plato:Plato", options="plato", layout="turn", valid_examples=256),
    "dialogpt": _flat("dialogpt:DialoGpt", "dialogpt", Limits(128, carried=160), by_dialog=True),
    "single-input": _flat("single_input:SingleInput", "transfer", Limits(169, 170), markers=8),
    "multi-input": _flat("multi_input:MultiInput", "transfer", Limits(169, 511), markers=8),
    "knowledge": _flat(
        "knowledge:Knowledge", "knowledge", Limits(64), markers=3, needs="knowledge"
    ),
    "bob": _traits(
        "bob:Bob",
        options="bob",
        layout="flat",
        limits=Limits(32, 62),
        by_dialog=False,
        needs="persona",
    ),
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
