"""The tagger's probabilities as users get them: the names of acts, and their scores."""

from collections.abc import Sequence

import numpy as np

from actwise.tagging.utterances import Floats

_LEAST_SCORE, _DIGITS = 0.01, 3


def act_scores(probabilities: Floats, acts: Sequence[str]) -> list[dict[str, float]]:
    """For each utterance, likeliest first. Acts that are plainly absent are left out."""
    order = np.argsort(-probabilities, axis=1, kind="stable")
    ranked = np.take_along_axis(probabilities, order, 1).astype(np.float64).round(_DIGITS)
    counts = np.maximum((ranked >= _LEAST_SCORE).sum(1), 1)
    is_kept = np.arange(len(acts)) < counts[:, None]
    pairs = list(zip(np.array(acts, object)[order[is_kept]], ranked[is_kept].tolist()))
    ends = np.cumsum(counts).tolist()
    return [dict(pairs[start:end]) for start, end in zip([0, *ends], ends)]
