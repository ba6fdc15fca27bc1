import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from torch.testing import assert_close

from actwise.batches.packing import SLOT, Segment, pack
from actwise.errors import UserError
from actwise.model import hub
from actwise.model.dropout import dropout
from actwise.model.hardware.compute import Compute
from actwise.model.hardware.devices import to_device
from actwise.model.lm_head import summed_nll
from actwise.model.spec import BackboneConfig, ModelSpec
from actwise.model.stack import Stack
from actwise.model.weights import from_transformers
from actwise.recipes.collator import Collator
from actwise.recipes.galaxy.recipe import Galaxy
from actwise.training.preparation.defaults import BACKBONES
from tests import toys

BASE = BackboneConfig(30522, 768, 12, 12, 3072)


def test_real_bert_weights_give_the_states_that_transformers_gives():
    import safetensors.torch

    name = BACKBONES["bert"]["tiny"]
    stack = Stack(ModelSpec("galaxy", "turn", hub.read_config(name), [], 1, 2, ""))
    stored = safetensors.torch.load_file(hub.fetch(name, "model.safetensors"))
    stack.load_state_dict(from_transformers(stack, stored, 101), strict=False)
    torch.nn.init.zeros_(stack.turns.weight)
    tokens = np.array([SLOT, 2054, 2154, 1029])
    packed = pack([[Segment(tokens, output="all")]], ["all"], 16)
    found = stack(to_device(packed, torch.device("cpu")))["all"]
    bert = transformers.BertModel.from_pretrained(name)
    expected = bert(torch.tensor([[101, *tokens[1:]]])).last_hidden_state[0]
    assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_real_gpt2_weights_give_the_logits_that_transformers_gives():
    import safetensors.torch

    name = BACKBONES["gpt2"]["tiny"]
    stack = Stack(ModelSpec("dialogpt", "flat", hub.read_config(name), [], 1, 2, ""))
    stored = safetensors.torch.load_file(hub.fetch(name, "model.safetensors"))
    stack.load_state_dict(from_transformers(stack, stored, 0))
    tokens = np.array([2061, 1110, 30, 50256, 23810])
    packed = pack([[Segment(tokens, causal=True, output="all")]], ["all"], 16)
    found = stack(to_device(packed, torch.device("cpu")))["all"] @ stack.head().T
    expected = transformers.GPT2LMHeadModel.from_pretrained(name)(torch.tensor(tokens[None])).logits
    assert_close(found, expected[0], atol=1e-3, rtol=1e-5)


def test_base_size_has_galaxys_parameters_and_a_selection_head():
    with torch.device("meta"):
        model = Galaxy(ModelSpec("galaxy", "turn", BASE, toys.ACTS, 1, 2, ""))
    assert sum(weight.numel() for weight in model.parameters()) == 108_920_084 + 769


def test_a_backbone_of_another_kind_is_refused(tmp_path):
    transformers.T5Config().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="t5"):
        hub.read_config(str(tmp_path))


@pytest.mark.parametrize("size", [200_000, 5_000_000])
def test_dropout_masks_have_the_rate_and_are_independent(size):
    torch.manual_seed(0)
    first, second = (dropout(torch.ones(size), 0.3) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    for pair in ([first, second], first.chunk(2)):
        assert abs(torch.corrcoef(torch.stack(pair))[0, 1]) < 0.02


@pytest.mark.parametrize("layout", ["turn", "dialog"])
def test_a_step_reads_no_value_back_from_its_device(layout):
    """Meta tensors hold no values, so whatever would make a host wait for a GPU raises here."""
    device = torch.device("meta")
    model = toys.model(layout, dropout=0.1).to(device)
    for batch in Collator(model, Compute(device)).micro_batches(toys.examples()):
        sums = model.sums(model.stack(batch.pack, 0.1), batch.targets)
        model.objective(sums, batch.counts).backward()
    assert all(weight.grad.is_meta for weight in model.parameters())


def test_counted_arithmetic_is_what_an_unpadded_unmasked_pass_performs(monkeypatch):
    from torch.utils.flop_counter import FlopCounterMode

    monkeypatch.setattr("actwise.model.backbone.pad_rows", lambda rows: rows)
    stack = toys.model("turn").stack
    stack.drops_attention = True  # The counter knows no fused attention on a CPU.
    packed = pack(
        [
            [
                Segment(np.arange(3, 8), prefix_length=16, output="a"),
                Segment(np.arange(11), prefix_length=16),
            ]
        ],
        ["a"],
        16,
    )
    packed = to_device(packed, torch.device("cpu"))
    with FlopCounterMode(display=False) as counter:
        stack(packed, 0.1)["a"].sum().backward()
    assert stack.flops(packed, predicted_tokens=0) == counter.get_total_flops()


def test_the_gpu_check_needs_neither_ray_nor_mlflow():
    script = "import sys; sys.modules.update(ray=None, mlflow=None)\n"
    script += "import tests.gpu.test_step, tests.gpu.test_runs, tests.benchmarks.here"
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], check=True)


def test_bf16_keeps_the_gradient_of_a_token_that_is_nearly_sure():
    table, label = torch.eye(4) * 3, torch.tensor([0])
    found = []
    for mixed in (False, True):
        states = torch.tensor([[3.0, 0, 0, 0]], requires_grad=True)
        with torch.autocast("cpu", torch.bfloat16, mixed):
            nll = summed_nll(states, table, label, torch.zeros(4))
        nll.backward()
        found.append((nll, states.grad))
    assert found[0][0] < 1e-3
    assert_close(*found, atol=0, rtol=0.02)
