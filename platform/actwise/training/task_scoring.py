"""A task model's dialogs, conducted and scored: during a run, and after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from actwise.errors import UserError
from actwise.model.decoding import Decoding
from actwise.recipes.conducting import conduct, infer
from actwise.recipes.latent import PseudoLabel
from actwise.recipes.supervised import Supervised
from actwise.tasks import scoring
from actwise.tasks.corpus import Corpus
from actwise.tasks.dialogs import Exchange, TaskDialog
from actwise.tasks.options import TaskOptions

Turns = dict[str, list[Exchange]]


def first_dialogs(dialogs: Sequence[TaskDialog], examples: int) -> list[TaskDialog]:
    """Whole dialogs, until they hold so many turns."""
    taken = []
    for dialog in dialogs:
        if examples > 0:
            taken.append(dialog)
            examples -= len(dialog.exchanges)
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
    answers = conduct(model, mine, decoding, options.gold.on(), keys)
    return {dialog.id: turns for dialog, turns in zip(mine, answers)}


def validate(
    model: Supervised,
    corpus: Corpus,
    examples: int,
    options: TaskOptions,
    rank: int,
    ranks: int,
    gather: Callable[[Any], list[Any]],
) -> dict[str, Any]:
    dialogs = first_dialogs(corpus.part("valid"), examples)

    def figures(own: Turns) -> dict[str, Any]:
        turns = {name: found for part in gather(own) for name, found in part.items()}
        return scoring.figures(corpus.domain, dialogs, turns, options)

    found = figures(predict(model, dialogs, model.decoding, options, rank, ranks))
    if isinstance(model, PseudoLabel):
        mine = dialogs[rank::ranks]
        inferred = figures({dialog.id: turns for dialog, turns in zip(mine, infer(model, mine))})
        found["inference_accuracy"] = inferred["joint_goal_accuracy"]
    found["dialogs"] = len(dialogs)
    return {name: value for name, value in found.items() if "/" not in name}
