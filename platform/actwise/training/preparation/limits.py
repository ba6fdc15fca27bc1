"""Chooses a run's limits on turns and contexts from its data, and counts what they cut."""

import bisect
from collections.abc import Callable

import numpy as np

from actwise.batches.layouts import Limits
from actwise.errors import UserError
from actwise.shards.turn import Ints
from actwise.training.config import PretrainConfig

_WHOLE_TURNS = 0.999
"""Batches have no padding, so a high limit costs only the tokens that it keeps."""
_WHOLE_EXCHANGES = 0.99
"""A context holds two turns of this quantile's length."""


def fit_limits(config: PretrainConfig, positions: int, length_counts: Ints) -> Limits:
    """The given limits, or else the recipe's own raised to suit the data and fitted to `positions`.

    `length_counts` is [other turns and replies, lengths].
    """
    published = config.recipe_settings.limits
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
        turn = _largest(turn, lambda n: _positions_needed(config, n, least_context) <= positions)
    if not config.max_context_tokens:
        context = _largest(context, lambda n: _positions_needed(config, turn, n) <= positions)
    if (needed := _positions_needed(config, turn, context)) > positions:
        raise UserError(
            f"--max_turn_tokens {turn} with --max_context_tokens {context} needs {needed:,} "
            f"positions, and the backbone has {positions:,}. Lower them."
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


def _positions_needed(config: PretrainConfig, turn: int, context: int) -> int:
    if own := config.recipe_settings.positions_needed(turn, context):
        return own
    # Positions run through a flat window and its reply. Other layouts restart them in each turn.
    return turn + 2 + (context if config.layout == "flat" else 0)


def _quantile(length_counts: Ints, share: float) -> int:
    """The least length that covers this share of the replies, and of the other turns."""
    return max(int(np.searchsorted(row.cumsum(), share * row.sum())) for row in length_counts)


def _largest(most: int, fits: Callable[[int], bool]) -> int:
    """The largest length up to `most` that fits, or else 2."""
    return max(2, bisect.bisect(range(1, most + 1), False, key=lambda length: not fits(length)))
