"""Chooses a run's limits on turns and contexts from its data, and counts what they cut."""

import bisect
import dataclasses
from collections.abc import Callable

import numpy as np

from actwise.batches.layouts import Limits
from actwise.errors import UserError
from actwise.shards.turn import USER, Ints
from actwise.training.config import PretrainConfig
from actwise.training.preparation.initial_model import InitialModel

_WHOLE_TURNS = 0.999
"""Batches have no padding, so a high limit costs only the tokens that it keeps."""
_FOR_CHAT = {"utterance": 1024, "window": 4096}
"""Other runtimes show a chat model the whole dialog, and let it write at length."""
_WHOLE_EXCHANGES = 0.99
"""A context holds two turns of this quantile's length."""


def fit_limits(
    config: PretrainConfig, initial: InitialModel, length_counts: Ints, longest_prompt: int
) -> Limits:
    """The given limits, or else the recipe's own raised to suit the data and the backbone.

    `length_counts` is [other turns and replies, lengths].
    """
    published, positions = config.recipe_settings.limits, initial.config.max_positions
    if template := initial.chat_template:
        opening = template.opening(USER, [0] * longest_prompt)
        positions -= len(opening) + 2 * template.tokens_per_turn
        published = published if config.is_task else dataclasses.replace(published, **_FOR_CHAT)
    is_running = config.layout == "flat" or (
        config.layout == "dialog" and initial.config.has_rotary_positions
    )

    def needed(turn: int, context: int) -> int:
        """Positions run through a window and its reply, or else restart in each turn."""
        own = config.recipe_settings.positions_needed(turn, context)
        return own or turn + 2 + context * is_running

    turn = config.max_turn_tokens or max(
        published.utterance, _quantile(length_counts, _WHOLE_TURNS)
    )
    context = config.max_context_tokens or max(
        context_limit(config, published),
        min(turn, positions) + 1,
        2 * (min(turn, _quantile(length_counts, _WHOLE_EXCHANGES)) + 1),
    )
    least_context = config.max_context_tokens or min(context, positions // 4)
    if not config.max_turn_tokens:
        turn = _largest(turn, lambda n: needed(n, least_context) <= positions)
    if not config.max_context_tokens:
        context = _largest(context, lambda n: needed(turn, n) <= positions)
    if needed(turn, context) > positions:
        raise UserError(
            f"--max_turn_tokens {turn} with --max_context_tokens {context} needs "
            f"{needed(turn, context):,} positions, and the backbone has {positions:,}. Lower them."
        )
    carried = min(context, max(published.carried, context // 3))
    return Limits(turn, context, context, carried)


def context_limit(config: PretrainConfig, limits: Limits) -> int:
    """The one of `limits` that --max_context_tokens stands for."""
    uses_windows = config.layout != "turn" and not config.recipe_settings.positions_needed(1, 1)
    return limits.window if uses_windows else limits.context


def count_cuts(length_counts: Ints, max_turn_tokens: int) -> dict[str, int]:
    too_long = length_counts[:, max_turn_tokens + 1 :]
    return {
        "max_turn_tokens": max_turn_tokens,
        "training_turns": int(length_counts.sum()),
        "cut_turns": int(too_long.sum()),
        "training_replies": int(length_counts[1].sum()),
        "cut_replies": int(too_long[1].sum()),
    }


def _quantile(length_counts: Ints, share: float) -> int:
    """The least length that covers this share of the replies, and of the other turns."""
    return max(int(np.searchsorted(row.cumsum(), share * row.sum())) for row in length_counts)


def _largest(most: int, fits: Callable[[int], bool]) -> int:
    """The largest length up to `most` that fits, or else 2."""
    return max(2, bisect.bisect(range(1, most + 1), False, key=lambda length: not fits(length)))
