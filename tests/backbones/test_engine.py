"""On a toy Llama, no way of saving memory changes the weights."""

import contextlib
import dataclasses
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

import actwise
from actwise.launch.driver import ray_trainer
from actwise.launch.settings import LaunchSettings, Placement
from actwise.launch.worker import join_ranks, load_trainer
from actwise.model.hardware.memory import Strategy, Workload
from actwise.model.spec import BackboneConfig
from tests import jobs

EXACT = {"steps": 4, "batch": 6, "dropout": 0, "lr": 1e-3, "clip": 0.5, "precision": "fp32"}
EXACT |= {"valid_examples": 4, "max_turn_tokens": 20}
LEAN = {"offload": True, "activation_checkpointing": True, "micro_tokens": 150}
HALF = {"precision": "bf16", "bf16_weights": True}
LEARNING = {"whole": {}, "lora": {"lora": 2}}
# Each case is two steps in one way, and then two in another.
WAYS = {
    "1-3": ({"zero": 1}, {"zero": 3} | LEAN),
    "3-2": ({"zero": 3}, {"zero": 2} | LEAN),
    "2-0": ({"zero": 2}, {"zero": 0, "activation_checkpointing": True}),
}
JSA = {"recipe": "jsa", "labeled_ratio": 0.5, "lora": 2, "max_turn_tokens": 40}
LLAMA_8B = BackboneConfig(128256, 4096, 32, 32, 14336, family="decoder")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("engine")


@pytest.fixture(scope="module")
def common(root, corpus, llama):
    actwise.ingest(corpus, out=root / "shards", tokenizer=llama)
    return EXACT | {"data": root / "shards", "backbone": llama}


@pytest.fixture(scope="module")
def on_two(cluster, root, common, shop):
    """Every case on two Ray Train workers, in one launch. Each checkpoint has several files."""
    plans = {
        f"{name}-{way}": (common | learning, legs)
        for name, learning in LEARNING.items()
        for way, legs in WAYS.items()
    }
    plans["jsa"] = common | shop | JSA, ({"zero": 2}, {"zero": 3})
    for zero in (1, 3):
        plans[f"half-{zero}"] = common | HALF, ({"zero": zero},)
        plans[f"half-{zero}-resumed"] = common | HALF, ({"zero": zero},) * 2
    with contextlib.ExitStack() as leases:
        work = []
        for name, (settings, legs) in plans.items():
            job = leases.enter_context(jobs.prepared(root / name, settings))
            for leg, stop in zip(legs, [2, None][-len(legs) :]):
                settings = job.settings.model_copy(update=leg)
                work.append((dataclasses.replace(job, settings=settings), stop))

        def run_all():
            train, device = load_trainer(LaunchSettings(), on_gpu=False), join_ranks(120)

            with mock.patch("actwise.model.files.ELEMENTS_PER_FILE", 30_000):
                for job, stop in work:
                    train(job, device, jobs.Listener(stop))
                    torch.distributed.barrier()

        ray_trainer(run_all, work[0][0], Placement(2, 1, gpu=False), restarts=0).fit()
    return root


def assert_same_run(found, expected):
    assert_close(jobs.last_weights(found), jobs.last_weights(expected), atol=1e-4, rtol=0)
    for row, other in zip(jobs.rows(found), jobs.rows(expected), strict=True):
        names = [n for n in other if n.startswith(("loss", "valid/")) or n == "grad_norm"]
        assert {n: row[n] for n in names} == pytest.approx({n: other[n] for n in names}, 1e-3, 1e-5)


@pytest.mark.parametrize("name", LEARNING)
def test_stages_offload_checkpointing_and_resuming_equal_one_plain_worker(on_two, common, name):
    jobs.train_here(on_two / name, common, LEARNING[name])
    for way in WAYS:
        assert_same_run(on_two / f"{name}-{way}", on_two / name)
        assert len(list((on_two / f"{name}-{way}/model").glob("model-*.safetensors"))) > 2
    assert actwise.load(on_two / f"{name}-1-3").tag(["i need a taxi"])[0][0]["acts"]


def test_a_second_adapter_that_decodes_trains_under_zero_3(on_two, common, shop):
    jobs.train_here(on_two / "jsa-alone", common, shop, JSA)
    assert_same_run(on_two / "jsa", on_two / "jsa-alone")


@pytest.mark.parametrize("zero", [1, 3])
def test_bf16_weights_keep_an_fp32_master_copy_through_a_resume(on_two, common, zero):
    unbroken = jobs.last_weights(on_two / f"half-{zero}")
    assert_close(jobs.last_weights(on_two / f"half-{zero}-resumed"), unbroken, atol=0, rtol=0)
    weight = unbroken["stack.lm_head"]
    assert weight.dtype == torch.float32 and (weight != weight.bfloat16()).any()
    jobs.train_here(on_two / "full", common)
    losses = [[row["loss"] for row in jobs.rows(on_two / n)] for n in (f"half-{zero}", "full")]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


@pytest.mark.parametrize(
    ("trained", "workers", "gb", "expected"),
    [
        (8e9, 8, 141, Strategy(1, True)),
        (8e9, 8, 80, Strategy(1, True, False, True)),
        (8e9, 16, 40, Strategy(3, True, False, True)),
        (8e9, 1, 80, Strategy(1, True, True, True)),
        (4e7, 1, 40, Strategy(1, True, False, True)),
    ],
)
def test_the_fastest_strategy_that_fits_is_chosen(trained, workers, gb, expected):
    workload = Workload(LLAMA_8B, 8e9, trained, "bf16", workers)
    plan = workload.plan(gb * 1e9, {})
    assert dataclasses.replace(plan, micro_tokens=expected.micro_tokens) == expected
    assert workload.bytes_needed(plan) < gb * 1e9
    assert workload.plan(gb * 1e9, {"micro_tokens": 77, "offload": True}).micro_tokens == 77
