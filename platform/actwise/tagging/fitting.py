"""Fits the tagger to a few labelled utterances, with what it can learn from many unlabelled ones.

1. `roles` embeds every utterance, without any label.
2. A logistic regression on the labelled utterances reads the words, and the roles around them.
3. Its tags of all utterances are regressed on their words, and on their neighbours' tags. These
   two views average out its mistakes, and the next pass reads both.

Each regression is also fitted without each quarter of the labels. The predictions for the quarters
left out calibrate the probabilities, and show which labels are doubtful.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg

from actwise.shards.turn import Ints
from actwise.tagging.ngrams import Sparse, Vocabulary
from actwise.tagging.regression import logistic, ridge
from actwise.tagging.roles import role_basis, topic_basis
from actwise.tagging.tagger import (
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
_MOST_NGRAMS, _MOST_WORD_WEIGHTS = 1 << 15, 1 << 25
_ROLE_SCALE, _NEIGHBOUR_SCALE, _VIEW_SCALE, _BIAS_SCALE = 0.8, 0.5, 0.9, 0.55
"""Of each kind of feature beside the words. A larger one is regularised less."""
_L2, _WORD_VIEW_L2, _NEIGHBOUR_VIEW_L2, _CALIBRATION_L2 = 1 / 30, 3.0, 100.0, 5.0


def fit_tagger(utterances: Utterances, labels: Floats) -> Tagger:
    """`labels` [utterances, acts] is all zero where an utterance is unlabelled. One must not be."""
    is_labeled, acts = labels.any(1), labels.shape[1]
    size = min(_MOST_NGRAMS, _MOST_WORD_WEIGHTS // (2 * _PASSES * acts))
    vocabulary = Vocabulary.fit(utterances, is_labeled, size)
    words = vocabulary.tf_idf(utterances)
    to_topics = topic_basis(words)
    topics = words @ to_topics
    to_roles = role_basis(topics, utterances)
    centre = topics.mean(0) @ to_roles
    roles = unit_rows(topics @ to_roles - centre)

    # A side without labels borrows the other's classifier.
    labeled_sides = np.unique(utterances.sides[is_labeled]).tolist()
    sources = [side if side in labeled_sides else labeled_sides[0] for side in (0, 1)]
    members = [np.flatnonzero(utterances.sides == side) for side in (0, 1)]
    sides = {
        side: _Side(words[rows], topics[rows], labels[rows], utterances.dialogs[rows], to_topics)
        for side, rows in enumerate(members)
        if side in labeled_sides
    }
    passes, tags, logits = [], np.zeros_like(labels), np.empty_like(labels)
    for _ in range(_PASSES):
        context = context_features(utterances, roles, tags)
        fits = {at: side.fit(context[members[at]], tags[members[at]]) for at, side in sides.items()}
        passes.append([fits[source] for source in sources])
        for rows, fit in zip(members, passes[-1]):
            logits[rows] = words[rows] @ fit.on_words + context[rows] @ fit.on_context
        for at, fit in fits.items():  # A label must not come back to itself through the tags.
            logits[members[at][sides[at].labeled]] = fit.held_out
        tags = unit_rows(sigmoid(logits))

    slopes, biases = map(np.stack, zip(*(sides[at].calibration(fits[at]) for at in sources)))
    held_out = calibrated(logits[is_labeled], slopes, biases, utterances.sides[is_labeled])
    keys = utterances.keys()[is_labeled]
    order = np.argsort(keys, kind="stable")
    return Tagger(
        *vocabulary,
        role_projection=to_topics @ to_roles,
        role_centre=centre,
        word_weights=np.array([[fit.on_words for fit in fits] for fits in passes]),
        context_weights=np.array([[fit.on_context for fit in fits] for fits in passes]),
        calibration_slopes=slopes,
        calibration_biases=biases,
        labeled_keys=keys[order],
        held_out=held_out[order],
    )


class _Fit(NamedTuple):
    on_words: Floats
    on_context: Floats
    held_out: Floats
    """[labelled utterances, acts]: each one's logits from the fit without its fold."""


@dataclass
class _Side:
    """The utterances of one side."""

    words: Sparse
    topics: Floats
    labels: Floats
    dialogs: Ints
    to_topics: Floats

    def __post_init__(self) -> None:
        self.labeled = np.flatnonzero(self.labels.any(1))
        self.acts = np.flatnonzero(self.labels.any(0))
        distinct, numbers = np.unique(self.dialogs[self.labeled], return_inverse=True)
        self.folds = (numbers if len(distinct) >= _FOLDS else np.arange(len(numbers))) % _FOLDS

    def fit(self, context: Floats, tags: Floats) -> _Fit:
        """`tags` are the last pass's."""
        acts, rows = self.labels.shape[1], self.labeled
        role_features = context.shape[1] - 2 * acts - 1
        word_view = _VIEW_SCALE * ridge(self.topics, tags, _WORD_VIEW_L2)
        neighbour_view = _VIEW_SCALE * ridge(context[:, role_features:-1], tags, _NEIGHBOUR_VIEW_L2)
        scales = np.repeat([_ROLE_SCALE, _NEIGHBOUR_SCALE, _NEIGHBOUR_SCALE], role_features // 3)
        # From the context to the features that the regression sees.
        mixing = scipy.linalg.block_diag(np.diag(scales), neighbour_view, _BIAS_SCALE)
        mixing = mixing.astype(np.float32)
        used = np.unique(self.words[rows].indices)
        sparse = self.words[rows][:, used]
        dense = np.concatenate([self.topics[rows] @ word_view, context[rows] @ mixing], 1)

        def solve(wanted: Ints) -> list[Floats]:
            return _balanced([sparse[wanted], dense[wanted]], self.labels[rows[wanted]], self.acts)

        held_out = np.zeros((len(rows), acts), np.float32)
        for fold in np.unique(self.folds) if len(rows) > 1 else ():
            on_sparse, on_dense = solve(np.flatnonzero(self.folds != fold))
            left_out = np.flatnonzero(self.folds == fold)
            held_out[left_out] = sparse[left_out] @ on_sparse + dense[left_out] @ on_dense
        on_sparse, on_dense = solve(np.arange(len(rows)))
        on_words = self.to_topics @ (word_view @ on_dense[:acts])
        on_words[used] += on_sparse
        on_context = mixing @ on_dense[acts:]
        is_absent = ~self.labels.any(0)
        on_context[-1, is_absent] = held_out[:, is_absent] = NEVER
        return _Fit(on_words, on_context, held_out)

    def calibration(self, fit: _Fit) -> tuple[Floats, Floats]:
        """Slopes, and a bias that undoes what balancing gave the rare acts.

        With few labels it stays near the identity.
        """
        labels = self.labels[self.labeled]
        rarity = np.log(_positive_weights(labels))
        of_acts = np.stack([rarity, np.ones_like(rarity)], -1)
        features = np.dstack([with_rivals(fit.held_out), np.tile(of_acts, (len(labels), 1, 1))])
        features, truth = features[:, self.acts].reshape(-1, 4), labels[:, self.acts].reshape(-1, 1)
        (change,) = logistic([features], truth, 1.0, _CALIBRATION_L2, offset=features[:, :1])
        own, rival, by_rarity, constant = change[:, 0]
        slopes = np.array([max(1 + own, 0.25), min(rival, 0)], np.float32)
        return slopes, min(by_rarity, 0) * rarity + constant


def _positive_weights(labels: Floats) -> Floats:
    positives = labels.sum(0).clip(min=1)
    weights: Floats = ((len(labels) - positives) / positives).clip(min=1)
    return weights


def _balanced(features: list[Floats], labels: Floats, acts: Ints) -> list[Floats]:
    """A regression for each of `acts`, in which its positives weigh as much as its negatives."""
    targets = labels[:, acts]
    importance = np.where(targets > 0, _positive_weights(targets), np.float32(1))
    selection = np.eye(labels.shape[1], dtype=np.float32)[acts]
    return [weights @ selection for weights in logistic(features, targets, importance, _L2)]
