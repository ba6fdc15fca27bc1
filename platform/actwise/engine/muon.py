"""Muon (Jordan et al. 2024): a layer's matrix moves along its orthogonalised momentum."""

import torch
from torch import Tensor, nn

from actwise.recipes.base import Recipe

_NEWTON_SCHULZ_STEPS, _QUINTIC = 5, (3.4445, -4.775, 2.0315)
_ADAM_RMS = 0.2
"""The usual size of Adam's update. Muon's is scaled to it, so that both share a learning rate."""


def layer_matrices(model: Recipe) -> set[Tensor]:
    """Tables, heads, biases and norms are left to AdamW."""
    modules = (module for backbone in model.backbones().values() for module in backbone.modules())
    return {module.weight for module in modules if isinstance(module, nn.Linear)}


def muon_update(momentum: Tensor) -> Tensor:
    """With every singular value brought near 1, and then scaled."""
    is_tall = momentum.shape[0] > momentum.shape[1]
    x = momentum.T if is_tall else momentum
    x = x / (x.norm() + 1e-7)
    a, b, c = _QUINTIC
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    update: Tensor = (x.T if is_tall else x) * (_ADAM_RMS * max(x.shape) ** 0.5)
    return update
