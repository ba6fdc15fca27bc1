"""Finds the settings that would do nothing in a run, so that they can be refused."""

from __future__ import annotations

from collections.abc import Sequence

from actwise.errors import UserError
from actwise.recipes.catalog import RECIPES
from actwise.shards.format import is_shards
from actwise.shards.options import IngestOptions
from actwise.storage import Location
from actwise.training.config import FinetuneConfig, PretrainConfig

_NOT_FOR_TASKS = ("valid_share", "tokenizer", "write_dropped", "deduplicate")
_GALAXY_ONLY = ("gate", "pseudo_labels_after")
_NEEDS = {
    "dialogpt.mmi": ("loss.backward",),
    "plato.latents": ("loss.bow", "loss.selection"),
    "knowledge.select": ("loss.pick", "knowledge.warmup_share", "knowledge.last_chance"),
}
"""Options of a recipe, each with the settings that matter only while it is on."""
_OF_THE_OTHER_TRANSFER = {
    "single-input": ("transfer.share_encoder", "transfer.share_attention", "loss.context"),
    "multi-input": ("transfer.whole_sequence",),
}


def unused_settings(config: PretrainConfig) -> dict[str, str]:
    """Each setting that this run would not read, with the words that say why."""
    traits, values = config.traits, config.dotted()
    option_groups = {other.options for other in RECIPES.values()} - {traits.options}
    losses = {f"loss.{name}" for name in traits.loss_names()}
    if losses - values.keys():
        losses.add("loss.own")
    of_others = [
        *(name for name in values if name.partition(".")[0] in option_groups),
        *(name for name in values if name.startswith("loss.") and name not in losses),
        *(() if config.recipe == "galaxy" else _GALAXY_ONLY),
        *_OF_THE_OTHER_TRANSFER.get(config.recipe, ()),
        *(["labeled_share"] if config.recipe == "supervised" else []),
    ]
    unused = dict.fromkeys(of_others, f"with --recipe {config.recipe}")
    for option, dependents in _NEEDS.items():
        if option not in unused and not values[option]:
            unused |= dict.fromkeys(dependents, f"while --{option} is off")
    if isinstance(config, FinetuneConfig):
        unused |= dict.fromkeys(_NOT_FOR_TASKS, "in fine-tuning")
        if config.task != "multiwoz":
            unused["scorer"] = f"with --task {config.task}"
    if config.data and all(is_shards(Location.of(source)) for source in config.data):
        unused |= dict.fromkeys(dict(IngestOptions.leaves()), "on shards, which are already made")
    return unused


def refuse_unused(configs: Sequence[PretrainConfig]) -> None:
    """Refuse a setting that none of these runs would read, and a run that would learn nothing.

    A setting at its default passes, since a saved config may list them all.
    """
    reasons = [unused_settings(config) for config in configs]
    for config, unused in zip(configs, reasons):
        for name in config.changed():
            if all(name in others for others in reasons):
                raise UserError(f"--{name} does nothing {unused[name]}. Leave it out.")
        weights = {
            name: weight
            for name, weight in config.dotted().items()
            if name.startswith("loss.") and name not in unused
        }
        if not any(weights.values()):
            flags = ", ".join(f"--{name}" for name in weights)
            raise UserError(f"--recipe {config.recipe} needs a weight above 0 among {flags}.")
        figures = config.traits.figures
        if figures and config.best_by not in ("loss", *figures):
            raise UserError(
                f"--recipe {config.recipe} has no {config.best_by} to choose its model by. "
                f"--best_by takes loss, {', '.join(figures)}."
            )
