"""Fits the tagger to a few labelled utterances, with what it can learn from many unlabelled ones.

1. `roles` embeds every utterance, without any label.
2. A logistic regression on the labelled utterances reads the words, and the roles around them.
3. Its tags of all utterances are regressed on their words, and on their neighbours' tags. These
   two views average out its mistakes, and the next pass reads both.

Steps 2 and 3 are repeated without each quarter of the labelled dialogs. The predictions for the
quarters left out calibrate the probabilities, score the tagger, and show which labels are doubtful.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from actwise.tagging.ngrams import Sparse, Vocabulary
from actwise.tagging.regression import logistic, ridge
from actwise.tagging.roles import role_basis, topic_basis
from actwise.tagging.tagger import (
    GUESS_BIAS,
    GUESS_SLOPE,
    NEVER,
    Tagger,
    calibrated,
    context_features,
    sigmoid,
    unit_rows,
    with_rivals,
)
from actwise.tagging.utterances import Floats, Utterances

_PASSES, _FOLDS = 3, 4
_ENOUGH_FOR_HALVES = 400
"""Half of so many labelled dialogs teach nearly as well as all, so two folds are enough."""
_MOST_NGRAMS, _MOST_WORD_WEIGHTS = 1 << 15, 1 << 25
_ROLE_SCALE, _NEIGHBOUR_SCALE, _VIEW_SCALE, _BIAS_SCALE = 0.8, 0.5, 0.9, 0.55
"""Of each kind of feature beside the words. A larger one is regularised less."""
_L2, _WORD_VIEW_L2, _NEIGHBOUR_VIEW_L2, _CALIBRATION_L2 = 1 / 30, 3.0, 100.0, 5.0


def fit_tagger(utterances: Utterances, labels: Floats) -> Tagger:
    """`labels` [utterances, acts] is all zero where an utterance is unlabelled. One must not be."""
    is_labeled, acts = labels.max(1) > 0, labels.shape[1]
    size = min(_MOST_NGRAMS, _MOST_WORD_WEIGHTS // (2 * _PASSES * acts))
    vocabulary = Vocabulary.fit(utterances, is_labeled, size)
    words = vocabulary.tf_idf(utterances)
    to_topics = topic_basis(words)
    topics = words @ to_topics
    to_roles = role_basis(topics, utterances)
    centre = topics.mean(0) @ to_roles
    roles = unit_rows(topics @ to_roles - centre)

    sides = [_Side(utterances.sides == side, words, topics, to_topics) for side in (0, 1)]
    held_out = np.zeros_like(labels)
    for is_left_out in _folds(utterances, is_labeled):
        _, logits = _fit_passes(utterances, sides, roles, labels * ~is_left_out[:, None])
        held_out[is_left_out] = logits[is_left_out]
    passes, _ = _fit_passes(utterances, sides, roles, labels)

    labeled_rows = [side.rows[is_labeled[side.rows]] for side in sides]
    calibrations = (_calibration(held_out[rows], labels[rows]) for rows in labeled_rows)
    slopes, biases = map(np.stack, zip(*calibrations))
    keys = utterances.keys()[is_labeled]
    order = np.flatnonzero(is_labeled)[np.argsort(keys, kind="stable")]
    return Tagger(
        *vocabulary,
        role_projection=to_topics @ to_roles,
        role_centre=centre,
        word_weights=np.array([[fit.on_words for fit in fits] for fits in passes]),
        context_weights=np.array([[fit.on_context for fit in fits] for fits in passes]),
        calibration_slopes=slopes,
        calibration_biases=biases,
        labeled_keys=np.sort(keys),
        held_out=calibrated(held_out[order], slopes, biases, utterances.sides[order]),
    )


class _Classifier(NamedTuple):
    on_words: Floats
    on_context: Floats


class _Side:
    """The utterances of one side."""

    def __init__(self, is_own: Any, words: Sparse, topics: Floats, to_topics: Floats) -> None:
        self.rows, self.to_topics = np.flatnonzero(is_own), to_topics
        self.words, self.topics = words[self.rows], topics[self.rows]
        self.ridge_on_topics = ridge(self.topics, _WORD_VIEW_L2)

    def fit(self, context: Floats, tags: Floats, labels: Floats) -> _Classifier:
        """The arguments cover all utterances. `tags` are the last pass's."""
        acts, labeled = labels.shape[1], np.flatnonzero(labels[self.rows].any(1))
        role_features, tags = context.shape[1] - 2 * acts - 1, tags[self.rows]
        word_view = _VIEW_SCALE * self.ridge_on_topics(tags)
        tags_around = context[self.rows, role_features:-1]
        neighbour_view = _VIEW_SCALE * ridge(tags_around, _NEIGHBOUR_VIEW_L2)(tags)
        scales = np.repeat([_ROLE_SCALE, _NEIGHBOUR_SCALE, _NEIGHBOUR_SCALE], role_features // 3)
        # From the context to the features that the regression sees.
        mixing = scipy.linalg.block_diag(np.diag(scales), neighbour_view, _BIAS_SCALE)
        mixing = mixing.astype(np.float32)
        words, rows = self.words[labeled], self.rows[labeled]
        used = np.unique(words.indices)
        dense = np.concatenate([self.topics[labeled] @ word_view, context[rows] @ mixing], 1)
        on_sparse, on_dense = _balanced([words[:, used], dense], labels[rows])
        on_words = self.to_topics @ (word_view @ on_dense[:acts])
        on_words[used] += on_sparse
        on_context = mixing @ on_dense[acts:]
        on_context[-1, ~labels[rows].any(0)] = NEVER
        return _Classifier(on_words, on_context)


def _fit_passes(
    utterances: Utterances, sides: list[_Side], roles: Floats, labels: Floats
) -> tuple[list[list[_Classifier]], Floats]:
    """Each pass's classifier for each side, and the last pass's logits."""
    passes, tags, logits = [], np.zeros_like(labels), np.empty_like(labels)
    teachers, is_labeled = _teachers(sides, labels), labels.any(1, keepdims=True)
    for _ in range(_PASSES):
        context = context_features(utterances, roles, tags)
        fits = {teacher: teacher.fit(context, tags, labels) for teacher in dict.fromkeys(teachers)}
        passes.append([fits[teacher] for teacher in teachers])
        for side, fit in zip(sides, passes[-1]):
            logits[side.rows] = side.words @ fit.on_words + context[side.rows] @ fit.on_context
        tags = unit_rows(np.where(is_labeled, labels, sigmoid(logits)))
    return passes, logits


def _teachers(sides: list[_Side], labels: Floats) -> list[_Side]:
    """Whose labels each side learns from: its own, or the other's if it has none."""
    return [own if labels[own.rows].any() else other for own, other in (sides, sides[::-1])]


def _folds(utterances: Utterances, is_labeled: Any) -> list[Any]:
    """Masks of the labelled utterances: by dialog, unless there are too few dialogs."""
    dialogs, numbers = np.unique(utterances.dialogs[is_labeled], return_inverse=True)
    if len(numbers) < 2:
        return []
    count = 2 if len(dialogs) >= _ENOUGH_FOR_HALVES else _FOLDS
    folds = np.full(len(utterances), -1)
    folds[is_labeled] = (numbers if len(dialogs) >= count else np.arange(len(numbers))) % count
    return [folds == fold for fold in range(folds.max() + 1)]


def _calibration(logits: Floats, labels: Floats) -> tuple[Floats, Floats]:
    """Slopes, and a bias that undoes what balancing gave the rare acts.

    With few labels it stays near the identity.
    """
    if not len(labels):
        biases = np.full(labels.shape[1], GUESS_BIAS, np.float32)
        return np.array([GUESS_SLOPE, 0], np.float32), biases
    rarity = np.log(_positive_weights(labels))
    of_acts = np.stack([rarity, np.ones_like(rarity)], -1)
    features = np.dstack([with_rivals(logits), np.tile(of_acts, (len(labels), 1, 1))])
    was_learnt = logits > NEVER / 2
    features, truth = features[was_learnt], labels[was_learnt][:, None]
    (change,) = logistic([features], truth, 1.0, _CALIBRATION_L2, offset=features[:, :1])
    own, rival, by_rarity, constant = change[:, 0]
    slopes = np.array([max(1 + own, 0.25), min(rival, 0)], np.float32)
    return slopes, min(by_rarity, 0) * rarity + constant


def _positive_weights(labels: Floats) -> Floats:
    positives = labels.sum(0).clip(min=1)
    weights: Floats = ((len(labels) - positives) / positives).clip(min=1)
    return weights


def _balanced(features: list[Floats], labels: Floats) -> list[Floats]:
    """A regression for each act that occurs, in which its positives weigh as much as the rest."""
    occurs = labels.any(0)
    targets = labels[:, occurs]
    importance = np.where(targets > 0, _positive_weights(targets), np.float32(1))
    to_all_acts = np.eye(labels.shape[1], dtype=np.float32)[occurs]
    return [weights @ to_all_acts for weights in logistic(features, targets, importance, _L2)]
