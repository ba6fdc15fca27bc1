"""Fits the tagger to a few labelled turns, with what it can learn from many unlabelled ones.

1. Turns that play the same role have like neighbours. Canonical correlation between a turn's words
   and its neighbours' finds those roles without any label.
2. A logistic regression on the labelled turns reads the words, and the roles around them.
3. Its tags of all the turns are regressed on their words, and on their neighbours' tags. These two
   views average out its mistakes, and the next pass reads both.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from actwise.recipes.acts import multi_hot
from actwise.recipes.tagging.tagger import Dialogs, Neighbours, dense_inputs, ngrams_of, tf_idf
from actwise.shards.turn import Ints

_PASSES = 3
_MOST_NGRAMS, _MOST_WORD_WEIGHTS = 1 << 15, 1 << 25
_TOPICS, _ROLES = 512, 64
"""The sizes of a turn's truncated SVD, and of its role."""
_TURNS_PER_TOPIC = 20
_ROLE_SCALE, _NEIGHBOUR_SCALE, _VIEW_SCALE, _BIAS_SCALE = 0.8, 0.5, 0.9, 0.55
"""Of each kind of input beside the words. A larger one is regularised less."""
_INVERSE_L2 = 30.0


@torch.no_grad()
def fit_tagger(dialogs: Dialogs, acts: int) -> dict[str, Tensor]:
    """The tensors of a `Tagger`. Some of the turns must have acts."""
    neighbours = Neighbours.of(dialogs)
    labels = torch.from_numpy(multi_hot([turn for turns in dialogs for turn in turns], acts))
    is_labeled = labels.amax(1) > 0
    ngrams, idf = _vocabulary(
        dialogs, is_labeled.numpy(), min(_MOST_NGRAMS, _MOST_WORD_WEIGHTS // (2 * _PASSES * acts))
    )
    bags = tf_idf(dialogs, ngrams, idf)
    words = scipy.sparse.csr_array(
        (bags.values.numpy(), bags.columns.numpy(), bags.starts.numpy()), (len(labels), len(ngrams))
    )
    to_topics = _topic_basis(words)
    topics = bags.times(to_topics)
    to_roles = _role_basis(topics, neighbours)
    centre = topics.mean(0) @ to_roles
    roles = F.normalize(topics @ to_roles - centre)

    word_weights, dense_weights, tags = [], [], torch.zeros_like(labels)
    for _ in range(_PASSES):
        inputs = dense_inputs(roles, tags, neighbours)
        # A side with no labels borrows the other's classifier.
        has_labels = [side for side in (0, 1) if (neighbours.sides[is_labeled] == side).any()]
        classifiers = {
            side: _fit_side(neighbours.sides == side, words, topics, inputs, labels, tags)
            for side in has_labels
        }
        on_words, on_topics, on_inputs = (
            torch.stack(
                [classifiers.get(side, classifiers[has_labels[0]])[part] for side in (0, 1)]
            )
            for part in range(3)
        )
        word_weights.append(on_words + to_topics @ on_topics)
        dense_weights.append(on_inputs)
        both_sides = torch.stack(list(map(bags.times, word_weights[-1]))) + inputs @ on_inputs
        predicted = both_sides[neighbours.sides, torch.arange(len(labels))].sigmoid()
        tags = F.normalize(torch.where(is_labeled[:, None], labels, predicted))
    return {
        "ngrams": torch.from_numpy(ngrams),
        "idf": torch.from_numpy(idf),
        "projection": (to_topics @ to_roles).half(),
        "centre": centre,
        "word_weights": torch.stack(word_weights)
        .permute(2, 0, 1, 3)
        .flatten(1)
        .half()
        .contiguous(),
        "dense_weights": torch.stack(dense_weights),
        "labeled_turns": is_labeled.sum(),
    }


def _vocabulary(dialogs: Dialogs, is_labeled: Any, most: int) -> tuple[Ints, Any]:
    """The commonest n-grams, and their inverse document frequencies."""
    ngrams, turns = ngrams_of(dialogs)
    distinct, numbers = np.unique(ngrams, return_inverse=True)
    frequencies = np.bincount(np.unique(turns * len(distinct) + numbers) % len(distinct))
    worth = frequencies.copy()
    worth[numbers[is_labeled[turns]]] += 1  # One occurrence is enough, if it has a label.
    kept = np.sort(np.argsort(-worth, kind="stable")[: min(most, np.count_nonzero(worth > 1))])
    idf = 1 + np.log((2 + turns.max()) / (1 + frequencies[kept]))
    return distinct[kept], idf.astype(np.float32)


def _topic_basis(words: Any) -> Tensor:
    """[ngrams, topics]"""
    turns, ngrams = words.shape
    topics = max(1, min(_TOPICS, turns // _TURNS_PER_TOPIC, ngrams // 2))
    basis = randomized_svd(words, topics, n_iter=2, random_state=0)[2]
    return torch.from_numpy(np.ascontiguousarray(basis.T, np.float32))


def _role_basis(topics: Tensor, neighbours: Neighbours) -> Tensor:
    """[topics, roles]: the canonical directions, each scaled by how well the neighbours tell it."""
    own, around = (x - x.mean(0) for x in (topics, neighbours.around(topics)))
    whiten_own, whiten_around = _whitening(own), _whitening(around)
    correlations = whiten_own.T @ (own.T @ around / len(own)) @ whiten_around
    directions, strengths, _ = torch.linalg.svd(correlations, full_matrices=False)
    basis: Tensor = whiten_own @ (directions * strengths**1.5)[:, :_ROLES]
    return basis


def _whitening(x: Tensor) -> Tensor:
    """Damped, so that directions of little variance are not blown up."""
    variances, axes = torch.linalg.eigh(x.T @ x / len(x))
    whitening: Tensor = axes / (variances + 2 * variances.mean() + 1e-9).sqrt()
    return whitening


def _fit_side(
    is_own: Tensor, words: Any, topics: Tensor, inputs: Tensor, labels: Tensor, tags: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """One side's weights on the words, on the topics, and on `dense_inputs`."""
    acts = labels.shape[1]
    roles = (inputs.shape[1] - 2 * acts - 1) // 3
    tags_around = inputs[:, 3 * roles : -1]
    by_words = _VIEW_SCALE * _ridge(topics[is_own], tags[is_own], 3)
    by_neighbours = _VIEW_SCALE * _ridge(tags_around[is_own], tags[is_own], 100)
    scales = torch.tensor([_ROLE_SCALE, _NEIGHBOUR_SCALE, _NEIGHBOUR_SCALE]).repeat_interleave(
        roles
    )
    # From `inputs` to the features that the regression sees.
    mixing = torch.block_diag(scales.diag(), by_neighbours, torch.tensor([[_BIAS_SCALE]]))
    rows = (is_own & (labels.amax(1) > 0)).nonzero()[:, 0]
    dense = torch.cat([topics[rows] @ by_words, inputs[rows] @ mixing], 1)
    on_words, on_dense = _logistic(words[rows.numpy()], dense, labels[rows])
    on_inputs = mixing @ on_dense[acts:]
    on_inputs[-1, labels[rows].amax(0) == 0] = -20  # An act that this side never has.
    return on_words, by_words @ on_dense[:acts], on_inputs


def _ridge(x: Tensor, y: Tensor, l2: float) -> Tensor:
    weights: Tensor = torch.linalg.solve(x.T @ x + l2 * torch.eye(x.shape[1]), x.T @ y)
    return weights


def _logistic(sparse: Any, dense: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """A regression for each act, in which its positives weigh as much as its negatives."""
    used, occurs = np.unique(sparse.indices), labels.amax(0) > 0
    features, targets = sparse[:, used], labels[:, occurs]
    transposed = features.T.tocsr()
    share = targets.mean(0)
    importance = torch.where(targets > 0, ((1 - share) / share).clamp(min=1), 1)
    weights = torch.zeros(len(used) + dense.shape[1], targets.shape[1])
    on_sparse, on_dense = weights.split([len(used), dense.shape[1]])

    def loss() -> Tensor:
        logits = torch.from_numpy(features @ on_sparse.numpy()) + dense @ on_dense
        errors = (logits.sigmoid() - targets) * importance
        gradient = torch.cat([torch.from_numpy(transposed @ errors.numpy()), dense.T @ errors])
        weights.grad = gradient + weights / _INVERSE_L2
        fit = F.binary_cross_entropy_with_logits(logits, targets, importance, reduction="sum")
        return fit + weights.square().sum() / (2 * _INVERSE_L2)

    solver = torch.optim.LBFGS(
        [weights], max_iter=60, history_size=8, line_search_fn="strong_wolfe"
    )
    solver.step(loss)
    whole = torch.zeros(sparse.shape[1] + dense.shape[1], labels.shape[1])
    rows = torch.cat([torch.from_numpy(used), torch.arange(sparse.shape[1], len(whole))])
    whole[rows[:, None], occurs.nonzero()[:, 0]] = weights
    return whole[: sparse.shape[1]], whole[sparse.shape[1] :]
