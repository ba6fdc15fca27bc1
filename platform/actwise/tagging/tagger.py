"""A linear tagger over an utterance's n-grams, its neighbours, and its neighbours' likely acts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from actwise.shards.turn import Ints
from actwise.tagging.ngrams import Vocabulary
from actwise.tagging.utterances import Floats, Utterances

NEVER = -30.0
"""The logit of an act that no label of a side has."""
GUESS_SLOPE, GUESS_BIAS = 0.1875, -0.9
"""Calibrate a side without labels: the other side's classifier gets 4 in 10 of its turns right."""
_STORED_IN_HALF = ("role_projection", "word_weights", "held_out")


class Tagger(NamedTuple):
    """It has a classifier for each side, and runs them in several passes.

    Each pass also reads the tags that the pass before gave to an utterance's neighbours.
    """

    ngrams: Ints
    idf: Floats
    role_projection: Floats
    """[ngrams, roles]"""
    role_centre: Floats
    word_weights: Floats
    """[passes, sides, ngrams, acts]"""
    context_weights: Floats
    """[passes, sides, context features, acts]"""
    calibration_slopes: Floats
    """[sides, 2]"""
    calibration_biases: Floats
    """[sides, acts]"""
    labeled_keys: Ints
    """Those of the utterances whose labels it learnt from, in rising order."""
    held_out: Floats
    """[labelled utterances, acts]: probabilities from fits that did not see their labels."""

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Any]) -> Tagger:
        widened = {name: arrays[name].astype(np.float32) for name in _STORED_IN_HALF}
        return cls(**{**arrays, **widened})

    def to_stored(self) -> dict[str, Any]:
        return {
            name: np.ascontiguousarray(array, np.float16 if name in _STORED_IN_HALF else None)
            for name, array in self._asdict().items()
        }

    def probabilities(self, utterances: Utterances) -> Floats:
        """[utterances, acts]"""
        words = Vocabulary(self.ngrams, self.idf).tf_idf(utterances)
        roles = unit_rows(words @ self.role_projection - self.role_centre)
        tags = np.zeros((len(utterances), self.word_weights.shape[-1]), np.float32)
        logits = np.empty_like(tags)
        sides = [np.flatnonzero(utterances.sides == side) for side in (0, 1)]
        for on_words, on_context in zip(self.word_weights, self.context_weights):
            context = context_features(utterances, roles, tags)
            for side, rows in enumerate(sides):
                logits[rows] = words[rows] @ on_words[side] + context[rows] @ on_context[side]
            tags[:] = unit_rows(sigmoid(logits))
        return calibrated(
            logits, self.calibration_slopes, self.calibration_biases, utterances.sides
        )

    def guesses(self, side: int) -> bool:
        """Whether the side had no labels. A fitted slope is steeper."""
        return bool(self.calibration_slopes[side, 0] == GUESS_SLOPE)

    def unbiased_probabilities(self, utterances: Utterances) -> Floats:
        """As `probabilities`, but no utterance's own label has had a say in its row."""
        probabilities, keys = self.probabilities(utterances), utterances.keys()
        places = np.searchsorted(self.labeled_keys, keys).clip(max=len(self.labeled_keys) - 1)
        was_learnt = self.labeled_keys[places] == keys
        probabilities[was_learnt] = self.held_out[places[was_learnt]]
        return probabilities


def chosen_acts(probabilities: Floats) -> NDArray[np.bool_]:
    """Each act that is more likely than not, and always the likeliest."""
    chosen = probabilities > 0.5
    chosen[np.arange(len(chosen)), probabilities.argmax(1)] = True
    return chosen


def context_features(utterances: Utterances, roles: Floats, tags: Floats) -> Floats:
    constant = np.ones((len(roles), 1), np.float32)
    return np.concatenate([roles, utterances.around(roles), utterances.around(tags), constant], 1)


def with_rivals(logits: Floats) -> Floats:
    """[utterances, acts, 2]: an act's logit, and that of its strongest rival."""
    ranked = np.sort(np.pad(logits, ((0, 0), (1, 0)), constant_values=NEVER))
    second, first = ranked[:, -2:-1], ranked[:, -1:]
    rivals = np.where(logits == first, second, first)
    return np.stack([logits, rivals.clip(min=-5)], -1)


def calibrated(logits: Floats, slopes: Floats, biases: Floats, sides: Ints) -> Floats:
    """Platt's scaling."""
    return sigmoid(np.einsum("uaf,uf->ua", with_rivals(logits), slopes[sides]) + biases[sides])


def sigmoid(logits: Floats) -> Floats:
    probabilities: Floats = (1 + np.tanh(logits / 2)) / 2
    return probabilities


def unit_rows(x: Floats) -> Floats:
    scaled: Floats = x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-12)
    return scaled
