"""The recipes by name, built in or from other packages, and their flags."""

import functools
import importlib.metadata
import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, cast

from actwise.errors import UserError
from actwise.fields import Flag, flag_names, flags_of
from actwise.recipes.settings import RecipeSettings

if TYPE_CHECKING:
    from actwise.recipes.base import Recipe

PLUGINS = "actwise.recipes"
"""The group of entry points under which another package offers its recipes."""
RECIPES = {
    "galaxy": "galaxy.recipe:Galaxy",
    "sft": "sft.recipe:Sft",
    "plato": "plato.recipe:Plato",
    "dialogpt": "dialogpt.recipe:DialoGpt",
    "single-input": "transfer.single_input:SingleInput",
    "multi-input": "transfer.multi_input:MultiInput",
    "knowledge": "knowledge.recipe:Knowledge",
    "bob": "bob.recipe:Bob",
    "supervised": "task.supervised:Supervised",
    "jsa": "task.jsa:Jsa",
    "pseudo-label": "task.latent:PseudoLabel",
    "variational": "task.straight_through:Variational",
    "self-training": "task.straight_through:SelfTraining",
}
"""The settings of a class `Name` are `NameSettings`, in the `settings` module beside it."""
_NOT_NEGATIVE = {"ge": 0}
OWN_LOSS = {"loss.own": Flag(float, 1.0, "The default of each loss that has none.", _NOT_NEGATIVE)}


def recipe_class(name: str) -> type[Recipe]:
    if name in RECIPES:
        return cast("type[Recipe]", pkgutil.resolve_name(f"actwise.recipes.{RECIPES[name]}"))
    plugins = importlib.metadata.entry_points(group=PLUGINS)
    if name not in plugins.names:
        raise UserError(
            f"Unknown recipe '{name}'. The recipes are {', '.join([*RECIPES, *plugins.names])}. "
            "One from another package needs that package installed."
        )
    return cast("type[Recipe]", plugins[name].load())


@functools.cache
def settings_class(name: str) -> type[RecipeSettings]:
    if name not in RECIPES:
        return recipe_class(name).Settings
    folder, recipe = RECIPES[name].partition(".")[0], RECIPES[name].partition(":")[2]
    found: type[RecipeSettings] = pkgutil.resolve_name(
        f"actwise.recipes.{folder}.settings:{recipe}Settings"
    )
    return found


@functools.cache
def recipe_flags(name: str) -> dict[str, Flag]:
    settings = settings_class(name)
    flags = {
        f"loss.{name}": Flag(float, loss.weight, f"Weight of {loss.of}.", _NOT_NEGATIVE)
        for name, loss in settings.losses.items()
    }
    for loss in () if name in RECIPES else recipe_class(name).losses:
        if loss not in settings.losses:
            flags[f"loss.{loss}"] = Flag(float | None, None, "Default: --loss.own.", _NOT_NEGATIVE)
            flags |= OWN_LOSS
    return flags | flags_of(settings)


@functools.cache
def built_in_flags() -> dict[str, list[Flag]]:
    """Each flag, as each of the recipes that have it declares it."""
    found = {name: [flag] for name, flag in OWN_LOSS.items()}
    for recipe in RECIPES:
        for name, flag in recipe_flags(recipe).items():
            found.setdefault(name, []).append(flag)
    return found


def make_settings(name: str, given: Mapping[str, Any]) -> RecipeSettings:
    """From the values of flags. Other recipes' are passed over."""
    values = {flag: given.get(flag, field.default) for flag, field in recipe_flags(name).items()}
    own = values.pop("loss.own", None)
    weights = {
        flag.removeprefix("loss."): own if weight is None else weight
        for flag, weight in values.items()
        if flag.startswith("loss.")
    }
    settings = settings_class(name)
    return settings.of(
        {field: values[flag] for field, flag in flag_names(settings).items()}, weights
    )
