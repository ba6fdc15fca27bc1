"""Whole runs on one GPU, under DeepSpeed and NCCL."""

import math

import pytest
from torch.testing import assert_close

import actwise
from tests import jobs
from tests.backbones import families
from tests.recipes import cases

pytest.importorskip("deepspeed")
DRAWS_ON_THE_DEVICE = ("plato", "variational", "self-training")


@pytest.fixture(scope="module")
def settings(tmp_path_factory, bert, gpt2, llama, shop):
    return cases.write_data(tmp_path_factory.mktemp("recipes"), bert, gpt2, llama, shop)


def stopped_and_resumed(run, *settings):
    listener = jobs.Listener(stop_after=2)
    jobs.train_here(run, *settings, listener=listener, gpu=True)
    return jobs.train_here(run, *settings, listener=listener, gpu=True), listener.said


@pytest.mark.parametrize("recipe", cases.CASES)
def test_a_gpu_gives_the_loss_curve_of_a_cpu(settings, recipe, tmp_path):
    jobs.train_here(tmp_path, settings(recipe), gpu=True)
    tolerance = 0.2 if recipe in DRAWS_ON_THE_DEVICE else 2e-3
    expected = [pytest.approx(row["loss"], tolerance) for row in cases.stored_curve(recipe)]
    assert [row["loss"] for row in cases.curve_of(tmp_path)] == expected


@pytest.mark.parametrize("recipe", cases.CASES)
def test_every_recipe_resumes_in_bf16_with_dropout(settings, recipe, tmp_path):
    stopped_and_resumed(
        tmp_path, settings(recipe), {"precision": "bf16", "dropout": 0.1, "zero": 2}
    )
    assert [math.isfinite(row["grad_norm"]) for row in jobs.rows(tmp_path)] == [True] * 4


@pytest.mark.parametrize(
    "strategy",
    [
        {"zero": 1},
        {"zero": 3},
        {"zero": 2, "offload": True},
        {"zero": 3, "offload": True, "activation_checkpointing": True},
        {"zero": 1, "activation_checkpointing": True},
    ],
    ids=lambda strategy: "-".join(f"{name}={value}" for name, value in strategy.items()),
)
@pytest.mark.parametrize("bf16", [False, True])
def test_each_strategy_trains_a_decoder_alike(settings, strategy, bf16, tmp_path):
    precision = {"precision": "bf16", "bf16_weights": True} if bf16 else {}
    stopped_and_resumed(tmp_path, settings("sft"), strategy, precision)
    tolerance = 2e-2 if bf16 else 2e-3
    expected = [pytest.approx(row["loss"], tolerance) for row in cases.stored_curve("sft")]
    assert [row["loss"] for row in cases.curve_of(tmp_path)] == expected


@pytest.mark.parametrize(
    ("family", "more"),
    [
        ("bert", {}),
        ("bert", {"attention_dropout": True}),
        ("qwen3", {"bf16_weights": True, "activation_checkpointing": True}),
        ("mistral", {"lora": 4}),
    ],
    ids=str,
)
def test_a_run_finds_fast_kernels_that_agree_and_resumes_with_them(
    family, more, bert, corpus, tmp_path
):
    backbone = bert
    if family != "bert":
        backbone = families.write(tmp_path / "backbone", family, [corpus], head_dim=16)
    settings = {
        "data": corpus,
        "backbone": backbone,
        "steps": 4,
        "batch": 64,
        "compile": True,
    } | more
    summary, said = stopped_and_resumed(tmp_path / "resumed", settings)
    expected = "padded attention" if more.get("attention_dropout") else "FlexAttention"
    assert summary["kernels"] == f"{expected} in compiled layers", said
    assert sum(text.startswith("Using") for text in said) == 1
    jobs.train_here(tmp_path / "plain", settings, {"compile": False}, gpu=True)
    assert_close(
        *([row["loss"] for row in jobs.rows(tmp_path / run)] for run in ("resumed", "plain")),
        rtol=0.02,
        atol=0,
    )
    assert actwise.load(tmp_path / "resumed").recipe.device.type == "cuda"
    assert isinstance(actwise.load(tmp_path / "resumed").reply("i need a taxi", max_tokens=4), str)
