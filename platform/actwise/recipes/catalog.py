"""The recipes by name, and what a driver must know of each without importing torch."""

from __future__ import annotations

import dataclasses
import importlib.metadata
import pkgutil
from collections.abc import Callable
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
    losses: tuple[str, ...] = ()
    """Its class's `losses`, so that flags can be checked without loading that."""
    figures: tuple[str, ...] = ()
    """The validation figures that can choose its model. Unknown for a plug-in."""
    family: str = "bert"
    """Of the backbone that it starts from by default."""
    layout: str | None = None
    """The only one that it can use."""
    limits: Limits = field(default_factory=Limits)
    """As published. By default a run raises them to suit its data."""
    positions_needed: Callable[[int, int, dict[str, Any]], int] | None = None
    """Where it lays out its own sequences: from the limits on a turn and a context, and its
    options, to the length of the longest."""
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

    def loss_names(self) -> tuple[str, ...]:
        return self.losses or tuple(self.load().losses)


def _traits(where: str, **traits: Any) -> Traits:
    return Traits(f"actwise.recipes.{where}", **traits)


_TASK = _traits(
    "supervised:Supervised",
    losses=("generation", "act"),
    figures=("token_nll", "act_f1", "combined"),
    limits=Limits(191, 768, 768, 384),
    best_by="combined",
    for_tasks=True,
)
_TRANSFER_LOSSES = ("generation", "context", "choice", "risk")
KNOWLEDGE_TOKENS = 64
"""Of each sentence that the knowledge recipe's generator reads."""


def _flat(where: str, family: str = "gpt2", by_dialog: bool = False, **traits: Any) -> Traits:
    common = {"family": family, "layout": "flat", "by_dialog": by_dialog}
    return _traits(where, figures=("token_nll",), **common, **traits)


def _latent(where: str, *losses: str) -> Traits:
    return dataclasses.replace(
        _TASK,
        where=f"actwise.recipes.{where}",
        losses=(*_TASK.losses, *losses),
        options="jsa",
        by_dialog=True,
        infers=True,
    )


RECIPES = {
    "galaxy": _traits(
        "galaxy:Galaxy",
        losses=("generation", "selection", "act", "kl", "tag", "state"),
        figures=("token_nll", "act_f1", "selection_accuracy"),
        most_zero=3,
        best_by="act_f1",
    ),
    "plato": _traits(
        "plato:Plato",
        options="plato",
        losses=("generation", "bow", "selection"),
        figures=("token_nll", "selection_accuracy"),
        layout="turn",
        valid_examples=256,
    ),
    "dialogpt": _flat(
        "dialogpt:DialoGpt",
        options="dialogpt",
        losses=("generation", "backward"),
        limits=Limits(128, carried=160),
        by_dialog=True,
    ),
    "single-input": _flat(
        "single_input:SingleInput",
        options="transfer",
        losses=_TRANSFER_LOSSES,
        limits=Limits(169, 170),
        positions_needed=lambda turn, context, options: 2 * context + turn + 1,
        markers=8,
    ),
    "multi-input": _flat(
        "multi_input:MultiInput",
        options="transfer",
        losses=_TRANSFER_LOSSES,
        limits=Limits(169, 511),
        positions_needed=lambda turn, context, options: max(context, turn + 1) + 1,
        markers=8,
    ),
    "knowledge": _flat(
        "knowledge:Knowledge",
        options="knowledge",
        losses=("generation", "pick"),
        limits=Limits(64),
        positions_needed=lambda turn, context, options: (
            options["picks"] * (KNOWLEDGE_TOKENS + 1) + context + turn + 1
        ),
        markers=3,
        needs="knowledge",
    ),
    "bob": _flat(
        "bob:Bob",
        family="bert",
        options="bob",
        losses=("generation", "rewrite", "entailed", "contradicted"),
        limits=Limits(32, 62),
        positions_needed=lambda turn, context, options: max(2 * (context + 2), turn + 2),
        needs="persona",
    ),
    "supervised": _TASK,
    "jsa": _latent("jsa:Jsa", "inference"),
    "pseudo-label": _latent("latent:PseudoLabel", "inference"),
    "variational": _latent(
        "straight_through:Variational", "inference", "reconstruction", "latent_kl"
    ),
    "self-training": _latent("straight_through:SelfTraining", "reconstruction"),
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
