"""The fused GPU step against the plain one. In unittest, since a GPU machine may lack pytest."""

import itertools
import unittest

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from actwise.model.compute import Compute, choose_compute
from tests import plain, toys

GPU = torch.device("cuda", 0)
LAYOUTS = ("turn", "dialog")
TOLERANCES = {"fp32": 1e-4, "bf16": 2e-2}


def gradient(model):
    flat = torch.cat([weight.grad.flatten() for weight in model.parameters()])
    model.zero_grad()
    return flat


@unittest.skipUnless(torch.cuda.is_available(), "needs a GPU")
class Step(unittest.TestCase):
    def test_losses_and_gradients_equal_the_plain_ones(self):
        for layout, precision, compiled in itertools.product(LAYOUTS, TOLERANCES, (False, True)):
            with self.subTest(layout=layout, precision=precision, compiled=compiled):
                model, tolerance = toys.model(layout).to(GPU), TOLERANCES[precision]
                expected = plain.losses(model, toys.examples())
                sum(expected.values()).backward()
                expected_gradient = gradient(model)
                if compiled:
                    model.stack.compile_layers()
                compute = choose_compute(model, GPU, precision)
                found = toys.packed_losses(model, toys.examples(), compute)
                for name, loss in expected.items():
                    self.assertAlmostEqual((found[name] / loss).item(), 1, delta=tolerance)
                agreement = F.cosine_similarity(gradient(model), expected_gradient, 0)
                self.assertGreater(agreement, 1 - tolerance)

    def test_a_step_with_dropout_uses_fused_attention_and_never_waits_for_the_gpu(self):
        self.addCleanup(torch.cuda.set_sync_debug_mode, "default")
        for layout in LAYOUTS:
            model = toys.model(layout, dropout=0.3).to(GPU)
            compute = Compute(GPU, "bf16", micro_tokens=10**6)
            toys.packed_losses(model, toys.examples(), compute)  # Libraries wait as they start.
            torch.cuda.set_sync_debug_mode("error")
            with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]):
                losses = toys.packed_losses(model, toys.examples(), compute)
            torch.cuda.set_sync_debug_mode("default")
            self.assertGreater(losses["kl"], 0)
            self.assertTrue(gradient(model).isfinite().all())
