"""Finds the settings that would do nothing in a run, so that they can be refused."""

from collections.abc import Sequence

from actwise.errors import UserError
from actwise.recipes.registry import recipe_flags
from actwise.shards.format import is_shards
from actwise.shards.options import IngestOptions
from actwise.storage import Location
from actwise.tasks.base import task_of
from actwise.training.config import FinetuneConfig, PretrainConfig

_NOT_FOR_TASKS = ("valid_share", "tokenizer", "write_dropped", "deduplicate", "system_and_tools")


def unused_settings(config: PretrainConfig) -> dict[str, str]:
    """Each setting that this run would not read, with the words that say why."""
    recipe = config.recipe_settings
    of_others = [name for name in config.recipe_flags if name not in recipe_flags(config.recipe)]
    of_others += ["labeled_share"] if recipe.labeled_only else []
    unused = dict.fromkeys(of_others, f"with --recipe {config.recipe}") | recipe.unused()
    if isinstance(config, FinetuneConfig):
        unused |= dict.fromkeys(_NOT_FOR_TASKS, "in fine-tuning")
        if not task_of(config.task).has_two_scorers:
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
        recipe = config.recipe_settings
        for name in config.changed():
            if all(name in others for others in reasons):
                raise UserError(f"--{name} does nothing {unused[name]}. Leave it out.")
        used = [loss for loss in recipe.weights if f"loss.{loss}" not in unused]
        if not any(recipe.weights[loss] for loss in used):
            flags = ", ".join(f"--loss.{loss}" for loss in used)
            raise UserError(f"--recipe {config.recipe} needs a weight above 0 among {flags}.")
        if recipe.metrics and config.best_by not in ("loss", *recipe.metrics):
            raise UserError(
                f"--recipe {config.recipe} has no {config.best_by} to choose its model by. "
                f"--best_by takes loss, {', '.join(recipe.metrics)}."
            )
