"""Ridge and logistic regression for all acts at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from actwise.tagging.tagger import sigmoid
from actwise.tagging.utterances import Floats

_ITERATIONS = 40
_LARGEST_LOGIT_CHANGE, _SETTLED_LOGIT_CHANGE = 8.0, 0.01
_TINY = 1e-20


def ridge(x: Floats, l2: float) -> Callable[[Floats], Floats]:
    """From targets to their weights on `x`."""
    inverse = np.linalg.inv(x.T @ x + l2 * np.eye(x.shape[1], dtype=x.dtype))
    return lambda targets: inverse @ (x.T @ targets)


def logistic(
    features: list[Any], labels: Floats, importance: Any, l2: float, offset: Any = 0.0
) -> list[Floats]:
    """A regression for each column of `labels`. Returns weights for each block of `features`.

    Blocks may be sparse or dense. `offset` is added to the logits. The solver is conjugate
    gradients with Newton's step size, since scikit-learn's solvers take one column at a time.
    """
    edges = np.cumsum([block.shape[1] for block in features])
    weights = np.zeros((edges[-1], labels.shape[1]), np.float32)
    logits = np.zeros_like(labels) + offset
    direction, last_gradient = np.zeros_like(weights), np.ones_like(weights)
    for _ in range(_ITERATIONS):
        probabilities = sigmoid(logits)
        errors = importance * (probabilities - labels)
        gradient = np.concatenate([block.T @ errors for block in features]) + l2 * weights
        momentum = _dot(gradient, gradient - last_gradient) / _dot(last_gradient, last_gradient)
        direction = momentum.clip(min=0) * direction - gradient
        parts = np.split(direction, edges[:-1])
        change = sum(block @ part for block, part in zip(features, parts))
        variances = importance * probabilities * (1 - probabilities)
        curvature = _dot(variances * change, change) + l2 * _dot(direction, direction)
        longest = _LARGEST_LOGIT_CHANGE / (np.abs(change).max(0, initial=0) + _TINY)
        step = (-_dot(gradient, direction) / curvature).clip(-longest, longest)
        weights += step * direction
        logits += step * change
        last_gradient = gradient
        if np.abs(step * change).max(initial=0) < _SETTLED_LOGIT_CHANGE:
            break
    return np.split(weights, edges[:-1])


def _dot(first: Any, second: Any) -> Floats:
    """Column by column. It is never 0, so that a converged column divides safely."""
    products: Floats = np.einsum("ij,ij->j", first, second) + _TINY
    return products
