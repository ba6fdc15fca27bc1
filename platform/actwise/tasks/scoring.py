"""A task's metrics for a system's turns, on a scale of 0 to 100."""

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from actwise.corpus.text.spelling import words
from actwise.errors import UserError
from actwise.tasks.base import Rollout, replies_of, task_of
from actwise.tasks.dialogs import Exchange, TaskDialog, active_domains
from actwise.tasks.domain import Domain
from actwise.tasks.grounding import was_said
from actwise.tasks.options import TaskOptions

Predictions = Mapping[str, Sequence[Exchange]]
"""By dialog id. A turn's `domains` may be left empty, to be estimated from the states."""


def metrics(
    domain: Domain, dialogs: Sequence[TaskDialog], predictions: Predictions, options: TaskOptions
) -> dict[str, Any]:
    """A missing turn counts as an empty reply, and a missing dialog as a failed one."""
    if not dialogs:
        raise UserError("--data has no dialog with states in this split. Choose another --split.")
    task = task_of(domain.task)
    rollouts = [
        Rollout(d, _completed(predictions.get(d.id, []), d, options), d.id not in predictions)
        for d in dialogs
    ]
    is_right = [
        task.is_same_state(domain, turn.state or {}, true.state or {}, options.scorer)
        for dialog, answers, _ in rollouts
        for turn, true in zip(answers, dialog.exchanges)
    ]
    lengths = [len(words(reply)) for reply in replies_of(rollouts)[0]]
    return task.metrics(domain, rollouts, options.scorer) | {
        "joint_goal_accuracy": None if options.gold.state else 100 * statistics.mean(is_right),
        "copied_values": None if options.gold.state else _copied_values(rollouts),
        "reply_length": statistics.mean(lengths),
    }


def report(
    domain: Domain, dialogs: Sequence[TaskDialog], predictions: Predictions, options: TaskOptions
) -> dict[str, Any]:
    """The metrics, and all that must be known to read them."""
    gaps = {d.id: len(d.exchanges) - len(predictions[d.id]) for d in dialogs if d.id in predictions}
    return metrics(domain, dialogs, predictions, options) | {
        "task": domain.task,
        "scorer": options.scorer if task_of(domain.task).has_two_scorers else "match",
        "gold": options.gold.on(),
        "dialogs": len(dialogs),
        "missing_dialogs": [dialog.id for dialog in dialogs if dialog.id not in predictions],
        "missing_turns": {name: gap for name, gap in gaps.items() if gap > 0},
        "extra_turns": {name: -gap for name, gap in gaps.items() if gap < 0},
        "unknown_dialogs": sorted(predictions.keys() - gaps.keys()),
    }


def _copied_values(rollouts: Sequence[Rollout]) -> float | None:
    """Of the true values that a user has just said, the percentage that the state has exactly."""
    are_copied = [
        (turn.state or {}).get(name, {}).get(slot) == value
        for dialog, answers, _ in rollouts
        for turn, true in zip(answers, dialog.exchanges)
        for name, slots in (true.state or {}).items()
        for slot, value in slots.items()
        if was_said(value, true.user)
    ]
    return 100 * statistics.mean(are_copied) if are_copied else None


def _completed(
    turns: Sequence[Exchange], dialog: TaskDialog, options: TaskOptions
) -> list[Exchange]:
    silence = Exchange("", state=turns[-1].state if turns else {})
    padded = [*turns, *[silence] * len(dialog.exchanges)]
    done = [
        dataclasses.replace(turn, state=gold.state if options.gold.state else turn.state)
        for turn, gold in zip(padded, dialog.exchanges)
    ]
    estimated = active_domains([turn.state or {} for turn in done])
    is_given = any(turn.domains for turn in turns)
    for turn, gold, estimate in zip(done, dialog.exchanges, estimated):
        own = turn.domains if is_given else [estimate]
        turn.domains = gold.domains if options.gold.domain else own
    return done
