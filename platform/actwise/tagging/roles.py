"""Learns without labels what role an utterance plays in a dialog.

Utterances that play the same role have like neighbours. Canonical correlation between an
utterance's words and its neighbours' finds those roles.
"""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from actwise.tagging.ngrams import Sparse
from actwise.tagging.utterances import Floats, Utterances

_TOPICS, _ROLES = 384, 64
_UTTERANCES_PER_TOPIC = 20
_SVD_ROWS = 20_000


def topic_basis(words: Sparse) -> Floats:
    """[ngrams, topics]: a truncated SVD, which makes the words few and dense."""
    rows, ngrams = words.shape
    topics = max(1, min(_TOPICS, rows // _UTTERANCES_PER_TOPIC, ngrams // 2))
    sample = np.random.RandomState(0).permutation(rows)[:_SVD_ROWS]
    _, _, basis = randomized_svd(words[sample], topics, n_iter=1, random_state=0)
    return np.ascontiguousarray(basis.T, np.float32)


def role_basis(topics: Floats, utterances: Utterances) -> Floats:
    """[topics, roles]: the canonical directions, each scaled by how well the neighbours tell it."""
    own = topics - topics.mean(0)
    around = utterances.around(topics)
    around -= around.mean(0)
    whiten_own, whiten_around = _whitening(own), _whitening(around)
    correlations = whiten_own.T @ (own.T @ around / len(own)) @ whiten_around
    directions, strengths, _ = np.linalg.svd(correlations, full_matrices=False)
    basis: Floats = whiten_own @ (directions * strengths**1.5)[:, :_ROLES]
    return basis


def _whitening(x: Floats) -> Floats:
    """Damped, so that directions of little variance are not blown up."""
    variances, axes = np.linalg.eigh(x.T @ x / len(x))
    whitening: Floats = axes / np.sqrt(variances + 2 * variances.mean() + 1e-9)
    return whitening
