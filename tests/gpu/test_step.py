"""The fused GPU step against the plain one. These need only torch, transformers and pyarrow."""

import pytest
import torch
import torch.nn.functional as F

from actwise.recipes.base import Compute
from actwise.recipes.fitting import fit_compute
from tests import plain, toys

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.parametrize("layout", ["turn", "dialog"]),
]
GPU = torch.device("cuda", 0)


def gradient(model):
    flat = torch.cat([weight.grad.flatten() for weight in model.parameters()])
    model.zero_grad()
    return flat


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 2e-2)])
def test_losses_and_gradients_equal_the_plain_ones(layout, precision, tolerance, compiled):
    model = toys.model(layout).to(GPU)
    expected = plain.losses(model, toys.excerpts())
    sum(expected.values()).backward()
    expected_gradient = gradient(model)
    if compiled:
        model.stack.compile_layers()
    found = toys.packed_losses(model, toys.excerpts(), fit_compute(model, GPU, precision))
    for name, loss in expected.items():
        assert found[name].item() == pytest.approx(loss.item(), rel=tolerance)
    assert F.cosine_similarity(gradient(model), expected_gradient, 0) > 1 - tolerance


def test_a_step_with_dropout_uses_fused_attention_and_never_waits_for_the_gpu(layout):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    model = toys.model(layout, dropout=0.3).to(GPU)
    compute = Compute(GPU, "bf16", micro_tokens=10**6)
    toys.packed_losses(model, toys.excerpts(), compute)  # Libraries synchronise as they start.
    torch.cuda.set_sync_debug_mode("error")
    try:
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]):
            losses = toys.packed_losses(model, toys.excerpts(), compute)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses["kl"] > 0
    assert gradient(model).isfinite().all()
