"""Each of a GPU's kernels against plain PyTorch."""

import pytest
import torch
import torch.nn.functional as F

from actwise.model.hardware.compute import Compute
from actwise.model.hardware.kernels import PLAIN, Kernels
from tests import plain, toys

GPU = torch.device("cuda", 0)
FASTEST = Kernels(flex_attention=True, compiled_layers=True)


def gradient(model):
    flat = torch.cat([weight.grad.flatten() for weight in model.parameters()])
    model.zero_grad()
    return flat


@pytest.mark.parametrize("layout", ["turn", "dialog"])
@pytest.mark.parametrize(
    ("precision", "tolerance", "kernels"),
    [
        ("fp32", 1e-4, PLAIN),
        ("bf16", 2e-2, PLAIN),
        ("fp32", 1e-4, FASTEST),
        ("bf16", 2e-2, FASTEST),
    ],
    ids=str,
)
def test_losses_and_gradients_equal_the_plain_ones(layout, precision, tolerance, kernels):
    torch.compiler.reset()
    model = toys.model(layout).to(GPU)
    expected = plain.losses(model, toys.examples())
    sum(expected.values()).backward()
    expected_gradient = gradient(model)
    model.use_kernels(kernels)
    found = toys.packed_losses(model, toys.examples(), Compute(GPU, precision, 10**6))
    for name, loss in expected.items():
        assert found[name].item() == pytest.approx(loss.item(), rel=tolerance)
    assert F.cosine_similarity(gradient(model), expected_gradient, 0) > 1 - tolerance


@pytest.mark.parametrize("kernels", [PLAIN, FASTEST], ids=str)
def test_a_pass_with_dropout_never_waits_for_the_gpu(kernels):
    torch.compiler.reset()
    model, compute = toys.model("dialog", dropout=0.3).to(GPU), Compute(GPU, "bf16", 10**6)
    model.use_kernels(kernels)
    toys.packed_losses(model, toys.examples(), compute)  # Libraries wait as they start.
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.compiler.set_stance("fail_on_recompile"):
            losses = toys.packed_losses(model, toys.examples(seed=1), compute)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses["kl"] > 0 and gradient(model).isfinite().all()
