"""How good a tagger is: F1 by speaker and by act, its confusions, and its calibration."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from actwise.shards.turn import Ints
from actwise.tagging.tagger import chosen_acts
from actwise.tagging.utterances import SIDES, Floats, Utterances

_RESAMPLES, _MOST_GROUPS = 1000, 2000
_CONFUSIONS, _BINS = 5, 5
_LEAST_SCORED = 0.01
"""Most acts are plainly absent. Counting those would make any tagger look well calibrated."""


def micro_f1(probabilities: Floats, labels: Floats) -> float:
    """Over the labelled rows."""
    tags = chosen_acts(probabilities) & labels.any(1, keepdims=True)
    return float(2 * (tags * labels).sum() / (tags.sum() + labels.sum()))


def report(
    utterances: Utterances, probabilities: Floats, labels: Floats, acts: Sequence[str]
) -> dict[str, Any]:
    """For each side that has labels. Intervals are 95%, from resampling whole dialogs."""
    by_side = {name: labels.any(1) & (utterances.sides == at) for at, name in enumerate(SIDES)}
    return {
        name: _of_side(probabilities[rows], labels[rows] > 0, utterances.dialogs[rows], acts)
        for name, rows in by_side.items()
        if rows.any()
    }


def _of_side(probabilities: Floats, truth: Any, dialogs: Ints, acts: Sequence[str]) -> Any:
    tags = chosen_acts(probabilities)
    groups = np.unique(dialogs, return_inverse=True)[1] % _MOST_GROUPS
    count = groups.max() + 1
    hits, claims = np.zeros((2, count, len(acts)))
    np.add.at(hits, groups, tags & truth)
    np.add.at(claims, groups, tags.astype(int) + truth)
    draws = np.random.RandomState(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)

    def f1(hits: Floats, claims: Floats) -> dict[str, Any]:
        resampled_claims = draws @ claims
        resampled = (
            2 * (draws @ hits)[resampled_claims > 0] / resampled_claims[resampled_claims > 0]
        )
        interval = np.quantile(resampled, [0.025, 0.975]).tolist() if count > 1 else [0.0, 1.0]
        return {"f1": float(2 * hits.sum() / claims.sum()), "interval": interval}

    by_act = {
        acts[act]: f1(hits[:, act], claims[:, act]) | {"turns": int(truth[:, act].sum())}
        for act in np.argsort(-truth.sum(0), kind="stable")
        if claims[:, act].any()
    }
    return {
        **f1(hits.sum(1), claims.sum(1)),
        "turns": len(truth),
        "acts": by_act,
        "confusions": _confusions(tags, truth, acts),
        **_calibration(probabilities, truth),
    }


def _confusions(tags: Any, truth: Any, acts: Sequence[str]) -> list[dict[str, Any]]:
    """How often one act was missed in a turn where another was given wrongly."""
    counts = (truth & ~tags).T.astype(np.float32) @ (tags & ~truth)
    commonest = np.argsort(-counts, axis=None, kind="stable")[:_CONFUSIONS]
    return [
        {"true": acts[true], "tagged": acts[tagged], "turns": int(counts[true, tagged])}
        for true, tagged in zip(*np.unravel_index(commonest, counts.shape))
        if counts[true, tagged]
    ]


def _calibration(probabilities: Floats, truth: Any) -> dict[str, Any]:
    is_scored = (probabilities >= _LEAST_SCORED) | truth
    scores, is_right = probabilities[is_scored], truth[is_scored]
    places = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    bins = [
        {
            "probability": float(scores[inside].mean()),
            "accuracy": float(is_right[inside].mean()),
            "count": int(inside.sum()),
        }
        for inside in (places == place for place in np.unique(places))
    ]
    gaps = (bin["count"] * abs(bin["probability"] - bin["accuracy"]) for bin in bins)
    return {"calibration_error": sum(gaps) / len(scores), "calibration": bins}
