"""A task model's rollouts and their scores, during a run and after it."""

from collections.abc import Callable, Sequence
from typing import Any

from actwise.errors import UserError
from actwise.generation.settings import Decoding
from actwise.inference.rollout import infer, rollout
from actwise.recipes.base import Recipe
from actwise.recipes.task.latent import PseudoLabel
from actwise.recipes.task.supervised import Supervised
from actwise.tasks import scoring
from actwise.tasks.corpus import TaskCorpus
from actwise.tasks.dialogs import Exchange, TaskDialog
from actwise.tasks.options import TaskOptions

Turns = dict[str, list[Exchange]]


def first_dialogs(dialogs: Sequence[TaskDialog], num_replies: int) -> list[TaskDialog]:
    """Whole dialogs, until they hold so many turns."""
    taken = []
    for dialog in dialogs:
        if num_replies > 0:
            taken.append(dialog)
            num_replies -= len(dialog.exchanges)
    return taken


def predict(
    model: Supervised,
    dialogs: Sequence[TaskDialog],
    decoding: Decoding,
    options: TaskOptions,
    rank: int = 0,
    ranks: int = 1,
) -> Turns:
    """One rank's share of the dialogs."""
    if options.gold.booking and not model.codec.domain.books:
        raise UserError("--gold.booking needs a model that was fine-tuned with --gold.booking.")
    mine, keys = dialogs[rank::ranks], range(rank, len(dialogs), ranks)
    answers = rollout(model, mine, decoding, options.gold.on(), keys)
    return {dialog.id: turns for dialog, turns in zip(mine, answers)}


def validate_task(
    model: Recipe,
    corpus: TaskCorpus,
    num_replies: int,
    options: TaskOptions,
    rank: int,
    ranks: int,
    gather: Callable[[Any], list[Any]],
) -> dict[str, Any]:
    assert isinstance(model, Supervised)
    dialogs = first_dialogs(corpus.part("valid"), num_replies)

    def scored(own: Turns) -> dict[str, Any]:
        turns = {name: found for part in gather(own) for name, found in part.items()}
        return scoring.metrics(corpus.domain, dialogs, turns, options)

    found = scored(predict(model, dialogs, model.decoding, options, rank, ranks))
    if isinstance(model, PseudoLabel):
        mine = dialogs[rank::ranks]
        inferred = scored({dialog.id: turns for dialog, turns in zip(mine, infer(model, mine))})
        found["inference_accuracy"] = inferred["joint_goal_accuracy"]
    found["dialogs"] = len(dialogs)
    return {name: value for name, value in found.items() if "/" not in name}
