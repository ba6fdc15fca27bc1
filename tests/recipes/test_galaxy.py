import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from actwise.batches.layouts import Example
from actwise.model.hardware.compute import Compute
from actwise.model.hardware.kernels import Kernels
from actwise.recipes.collator import Collator
from actwise.recipes.galaxy.recipe import GalaxyTargets, divergence, gate
from tests import plain, toys

each_layout = pytest.mark.parametrize("layout", ["turn", "dialog"])


def logits(*leading):
    return torch.tensor([*leading, *[0.0] * (20 - len(leading))])


def gradients(model):
    found = {name: weight.grad for name, weight in model.named_parameters()}
    model.zero_grad()
    return found


@each_layout
@pytest.mark.parametrize(
    ("micro_tokens", "dropout"),
    [(1, 0.0), (1500, 0.0), (10**6, 0.0), (1500, 1e-12)],  # The last takes dropout's own kernel.
)
def test_packed_losses_and_gradients_equal_the_plain_ones(layout, micro_tokens, dropout):
    model, examples = toys.model(layout, dropout=dropout), toys.examples()
    packed = toys.packed_losses(model, examples, Compute(micro_tokens=micro_tokens))
    packed_gradients = gradients(model)
    expected = plain.losses(model, examples)
    sum(expected.values()).backward()
    assert_close({name: packed[name] for name in expected}, expected)
    assert packed["kl"] < 1e-9
    assert_close(packed_gradients, gradients(model), atol=2e-6, rtol=1e-4)


@each_layout
def test_bf16_stays_near_fp32(layout):
    model = toys.model(layout)
    exact = toys.packed_losses(model, toys.examples())
    exact_gradient = torch.cat([g.flatten() for g in gradients(model).values()])
    rough = toys.packed_losses(model, toys.examples(), Compute(precision="bf16"))
    rough_gradient = torch.cat([g.flatten() for g in gradients(model).values()])
    assert_close(rough, exact, atol=0.02, rtol=0.01)
    assert 0.99 < F.cosine_similarity(rough_gradient, exact_gradient, 0) < 1


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.large)]
)
def test_compiled_layers_equal_eager_ones(backend):
    model = toys.model("dialog")
    eager = toys.packed_losses(model, toys.examples()), gradients(model)
    model.use_kernels(Kernels(compiled_layers=True))
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=None if backend == "inductor" else backend):
        compiled = toys.packed_losses(model, toys.examples()), gradients(model)
    assert_close(compiled, eager, atol=2e-6, rtol=1e-4)


@each_layout
def test_no_reply_token_reaches_the_act_head_or_an_earlier_position(layout):
    model, rng = toys.model(layout), np.random.default_rng(0)
    turns = toys.dialog(rng, 8)
    turns[5] = turns[5]._replace(tokens=np.arange(10, 20))
    before = toys.states(model, [Example(turns, [5], {})])
    turns[5].tokens[4] = 50
    turns[6] = turns[6]._replace(tokens=np.arange(30, 33))
    after = toys.states(model, [Example(turns, [5], {})])
    for read in ("act", "act_again"):
        assert torch.equal(before[read], after[read])
    changed = (before["reply"] != after["reply"]).any(1)
    assert changed.tolist() == [False] * 5 + [True] * 6  # Row 5 is the first to read token 4.


@pytest.mark.parametrize(("turns", "longest", "peers"), [(45, 4, True), (24, 70, False)])
def test_each_reply_of_a_dialog_pass_equals_the_dialog_cut_off_at_it(turns, longest, peers):
    model, rng = toys.model("dialog"), np.random.default_rng(1)
    dialog = toys.dialog(rng, turns, longest, peers=peers)
    replies = [at for at, turn in enumerate(dialog) if turn.is_reply]
    negatives = {at: toys.words(rng, 9) for at in replies}
    pieces = list(model.layout.pieces(Example(dialog, replies, negatives), model.views(True)))
    assert len(pieces) > 1
    for piece in pieces:
        served = [at for at in replies if any(dialog[at] is reply for reply in piece.replies)]
        together = toys.states(model, [Example(dialog, served, negatives)])
        alone = [toys.states(model, [Example(dialog[: at + 1], [at], negatives)]) for at in served]
        for read, found in together.items():
            assert_close(found, torch.cat([each[read] for each in alone]))


@each_layout
def test_nothing_but_its_text_tells_the_true_candidate_from_the_false(layout):
    turns = toys.dialog(np.random.default_rng(2), 6, longest=70)
    same = Example(turns, [1, 3, 5], {at: turns[at].tokens for at in (1, 3, 5)})
    states = toys.states(toys.model(layout), [same])
    assert_close(states["true"], states["false"])


def test_gate_and_divergence_give_the_published_formulas_values():
    found = gate(torch.stack([logits(a) for a in (0.0, 3.0, 4.0, 6.0)]))
    assert found.tolist() == pytest.approx([0, 0.0395, 0.4601, 1], abs=1e-4)
    assert gate(logits(50.0, 50.0)).item() == pytest.approx(0.8910, abs=1e-4)
    assert gate(logits(50.0, 50.0, 50.0)).item() == pytest.approx(0.6019, abs=1e-4)
    assert divergence(logits(4.0), logits(3.0)).item() == pytest.approx(0.11398, abs=1e-5)


def test_two_different_views_give_the_plain_act_and_kl_losses_and_gradients():
    model = toys.model("turn")
    first, second = (torch.randn(6, 32).mul(3).requires_grad_() for _ in range(2))
    acts = torch.zeros(6, 20)
    acts[0, 3] = acts[1, 4] = acts[1, 7] = 1
    none, no_labels = torch.zeros(0, 32), torch.zeros(0, dtype=torch.long)
    states = dict.fromkeys(model.output_names, none) | {"act": first, "act_again": second}
    sums = model.sums(states, GalaxyTargets(no_labels, acts, torch.zeros_like(acts), no_labels))

    z1, z2 = model.act_head(first), model.act_head(second)
    p, q = z1.softmax(-1), z2.softmax(-1)
    weights = torch.cat([torch.ones(2), gate(z1[2:]).detach()])
    assert 0 < weights[2:].mean() < 1
    kl = (weights * ((p * (p / q).log()).sum(-1) + (q * (q / p).log()).sum(-1)) / 2).sum() / 6
    act = F.binary_cross_entropy_with_logits(torch.cat([z1[:2], z2[:2]]), acts[:2].repeat(2, 1))
    for found, expected in ((sums["kl"] / 6, kl), (sums["act"] / 2, act)):
        assert_close(found, expected)
        both = (
            torch.autograd.grad(x, [first, second], retain_graph=True) for x in (found, expected)
        )
        assert_close(*both)


@each_layout
def test_the_two_views_differ_under_dropout(layout):
    assert toys.packed_losses(toys.model(layout, dropout=0.3), toys.examples())["kl"] > 1e-3


@each_layout
@pytest.mark.parametrize("off", [["generation"], ["selection"], ["kl"], ["act", "kl"]])
def test_a_weight_of_zero_removes_its_rows_and_changes_no_other_loss(layout, off):
    full = toys.model(layout)
    less = toys.model(layout, full.weights | dict.fromkeys(off, 0.0))
    rows = [
        sum(
            batch.counts["tokens"]
            for batch in Collator(model, Compute()).micro_batches(toys.examples())
        )
        for model in (less, full)
    ]
    found, expected = (toys.packed_losses(model, toys.examples()) for model in (less, full))
    assert rows[0] < rows[1]
    assert not set(off) & set(found)
    assert_close(found, {name: expected[name] for name in found})
    assert all(weight.grad is not None for weight in less.parameters())


@each_layout
@pytest.mark.parametrize("only", ["generation", "selection", "act", "kl"])
def test_any_loss_trains_alone_and_every_example_is_counted(layout, only):
    model = toys.model(layout)
    model.weights = {name: float(name == only) for name in model.losses}
    examples = toys.examples()
    assert only in toys.packed_losses(model, examples)
    counted = sum(
        batch.counts["examples"] for batch in Collator(model, Compute()).micro_batches(examples)
    )
    served = [e.negatives if only == "selection" else e.replies for e in examples]
    assert counted >= sum(map(len, served))


def test_without_the_gate_every_unlabelled_reply_counts_fully():
    assert toys.packed_losses(toys.model("dialog"), toys.examples())["gate"] < 0.9
    assert toys.packed_losses(toys.model("dialog", gate=False), toys.examples())["gate"] == 1


def test_pseudo_labels_equal_labelling_with_the_models_own_predictions():
    model, rng = toys.model("dialog", pseudo_labels_after=0.5), np.random.default_rng(0)
    torch.nn.init.zeros_(model.act_head.bias)
    turns = toys.dialog(rng, 12, labeled=0.5)
    replies = list(range(1, 12, 2))

    def act_loss(turns, progress):
        (batch,) = Collator(model, Compute()).micro_batches(
            [Example(turns, replies, {})], True, progress
        )
        return model(batch)["act"] / batch.counts["act"]

    labeled = list(turns)
    for at, row in zip(
        replies, model.act_logits(toys.states(model, [Example(turns, replies, {})]))
    ):
        labeled[at] = turns[at]._replace(acts=turns[at].acts or (row > 0).nonzero()[:, 0].tolist())
    assert_close(act_loss(turns, 0.6), act_loss(labeled, 0.0))
    assert act_loss(turns, 0.5) > act_loss(turns, 0.6)
