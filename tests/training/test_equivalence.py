"""Workers, ZeRO stages, micro-batches and resumes leave the weights unchanged."""

import contextlib

import pytest
import torch
from torch.testing import assert_close

from actwise.batches.sampling import Sampler
from actwise.engine.muon import muon_update
from actwise.inference.loading import read_tensors
from actwise.launch.driver import ray_trainer
from actwise.launch.settings import LaunchSettings, Placement
from actwise.launch.worker import join_ranks, load_trainer
from actwise.recipes.galaxy.recipe import Galaxy
from actwise.shards.reading import Shards
from actwise.shards.tokenizer import read_tokenizer
from tests import jobs, plain

# With one labelled example in a batch, one rank has none. The low limit makes clipping count.
EXACT = {"dropout": 0, "labeled_share": 0.125, "lr": 1e-3, "clip": 0.5, "weight_decay": 0.01}
EXACT |= {"loss.act": 1, "loss.kl": 1}
CASES = {
    f"{layout}-zero{zero}-micro{micro}": {"layout": layout, "zero": zero, "micro_tokens": micro}
    for layout, micros in (("turn", (300,)), ("dialog", (1, 9999)))
    for zero in range(4)
    for micro in micros
}
POISONED = {"loss.act": 7, "labeled_share": 0.0625}
LONE = {"batch": 1, "labeled_share": 0, "loss.selection": 0, "loss.kl": 0}
CASES |= {f"idle-rank-zero{zero}": {"zero": zero, **LONE} for zero in range(4)}


def learning(case):
    return {name: value for name, value in case.items() if name not in ("zero", "micro_tokens")}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def alone(root, toy_settings):
    def run(case):
        out = root / "".join(f"{value}" for value in learning(case).values()).join("()")
        if not out.exists():
            jobs.train_here(out, toy_settings, EXACT, learning(case))
        return out

    return run


@pytest.fixture(scope="module")
def pairs(root, toy_settings):
    """Runs every case on two Ray Train workers, in one launch."""
    plans = {name: (case, None) for name, case in CASES.items()}
    for zero in range(4):
        jobs.train_here(root / f"grown{zero}", toy_settings, EXACT, listener=jobs.Listener(3))
        plans[f"grown{zero}"] = {"zero": zero}, None
        plans[f"shrunk{zero}"] = {"zero": zero}, 3
        plans[f"skipping{zero}"] = {"zero": zero, **POISONED}, None
        noisy = {"zero": zero, "dropout": 0.2}
        plans |= {f"unbroken{zero}": (noisy, None), f"broken{zero}": (noisy, 2)}
    with contextlib.ExitStack() as leases:
        work = [
            (leases.enter_context(jobs.prepared(root / name, toy_settings, EXACT, case)), stop)
            for name, (case, stop) in plans.items()
        ]
        work += [(job, None) for job, stop in work if stop == 2]
        listener = jobs.Listener

        def run_all():
            train, device = load_trainer(LaunchSettings(), on_gpu=False), join_ranks(120)

            for job, stop in work:
                with jobs.poisoned_by(job.loss_weights["act"] == POISONED["loss.act"]):
                    train(job, device, listener(stop))

        ray_trainer(run_all, work[0][0], Placement(2, 1, gpu=False), restarts=0).fit()
    return root


def assert_same_run(found, expected):
    assert_close(jobs.last_weights(found), jobs.last_weights(expected), atol=1e-4, rtol=0)
    assert len(jobs.rows(found)) == len(jobs.rows(expected)) == 6
    for row, other in zip(jobs.rows(found), jobs.rows(expected)):
        # Adam hides a gradient that is wrong by a factor, so its norm is compared too.
        names = [
            n for n in other if n.startswith(("loss", "valid/", "grad_norm", "examples", "skip"))
        ]
        names.remove("examples_per_second")
        assert {n: row[n] for n in names} == pytest.approx({n: other[n] for n in names}, 1e-4, 1e-5)


@pytest.mark.parametrize("layout", ["turn", "dialog"])
def test_one_worker_equals_plain_pytorch(alone, tmp_path, toy_settings, layout):
    published = {"layout": layout, "loss.tag": 0, "loss.state": 0, "optimizer": "adamw"}
    run = alone(published)
    with jobs.prepared(tmp_path, toy_settings, EXACT, published) as job:
        torch.manual_seed(0)
        model = Galaxy(job.spec)
        model.stack.token_prior.copy_(jobs.last_weights(run)["stack.token_prior"])
        model.tokenizer = read_tokenizer(job.shards[0] / "tokenizer.json")
        model.start_from(read_tensors(job.backbone_folder.children()))
    sampler = Sampler(Shards(job.shards), job.mixture)
    adam = torch.optim.AdamW(model.parameters(), eps=1e-6, weight_decay=0.01)
    for step, row in enumerate(jobs.rows(run), start=1):
        sum(plain.losses(model, sampler.split.read(sampler.picks(step), step)).values()).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        assert row["grad_norm"] == pytest.approx(norm.item(), rel=1e-4) and norm > 0.5
        adam.param_groups[0]["lr"] = 1e-3 * (7 - step) / 6
        adam.step()
        adam.zero_grad()
    assert_close(jobs.last_weights(run), dict(model.state_dict()), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", CASES)
def test_two_workers_equal_one(pairs, alone, name):
    assert_same_run(pairs / name, alone(CASES[name]))


@pytest.mark.parametrize("zero", range(4))
def test_a_run_saved_on_one_worker_resumes_on_two(pairs, alone, zero):
    assert_same_run(pairs / f"grown{zero}", alone({}))


@pytest.mark.parametrize("zero", range(4))
def test_a_run_saved_on_two_workers_resumes_on_one(pairs, alone, toy_settings, zero):
    assert len(jobs.rows(pairs / f"shrunk{zero}")) == 3
    jobs.train_here(pairs / f"shrunk{zero}", toy_settings, EXACT, {"zero": 1})
    assert_same_run(pairs / f"shrunk{zero}", alone({}))


@pytest.mark.parametrize("zero", range(4))
def test_a_resume_on_the_same_workers_is_bit_identical_with_dropout(pairs, zero):
    assert [row["warming_up"] for row in jobs.rows(pairs / f"broken{zero}")] == [1, 0, 1, 0, 0, 0]
    broken, unbroken = (
        jobs.last_weights(pairs / f"{name}{zero}") for name in ("broken", "unbroken")
    )
    assert_close(broken, unbroken, atol=0, rtol=0)


@pytest.mark.parametrize("zero", range(4))
def test_every_stage_skips_the_same_non_finite_steps(pairs, alone, zero):
    """Every other batch has a labelled example, which makes its gradient NaN."""
    run = pairs / f"skipping{zero}"
    assert jobs.rows(run)[-1]["skipped_steps"] == 3
    with jobs.poisoned_by(labels=True):
        expected = jobs.last_weights(alone(POISONED))
    assert_close(jobs.last_weights(run), expected, atol=1e-4, rtol=0)


def test_muon_equals_pytorchs():
    """That one orthogonalises in bf16."""
    torch.manual_seed(0)
    for shape in ((48, 16), (16, 48)):
        weight = torch.nn.Parameter(torch.zeros(shape))
        weight.grad = torch.randn(shape)
        torch.optim.Muon([weight], 1, 0, nesterov=False, adjust_lr_fn="match_rms_adamw").step()
        assert_close(-muon_update(weight.grad), weight.data, atol=0.03, rtol=0)
