"""What holds for every recipe."""

import contextlib
import dataclasses
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import actwise
from actwise.batches.sampling import Sampler
from actwise.convert.export import export
from actwise.generation.search import Search
from actwise.launch.driver import ray_trainer
from actwise.launch.settings import LaunchSettings, Placement
from actwise.launch.worker import join_ranks, load_trainer
from actwise.model.hardware.compute import Compute
from actwise.recipes.base import REPLIES, split_replies, with_reply
from actwise.recipes.collator import Collator
from actwise.recipes.registry import RECIPES, settings_class
from actwise.recipes.step import Step
from actwise.shards.reading import Shards
from actwise.training.evaluate import evaluate
from actwise.training.using import EvaluateConfig
from tests import jobs
from tests.recipes import cases
from tests.recipes.cases import CASES

DIALOG = {
    "messages": ["i need a taxi", "which day ?", "for friday please"],
    "persona": ["i need a bus"],
    "knowledge": ["booked for friday", "there is no taxi"],
}
every_recipe = pytest.mark.parametrize("recipe", CASES)


def test_every_recipe_is_covered():
    assert CASES.keys() == RECIPES.keys()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("recipes")


@pytest.fixture(scope="module")
def settings(root, bert, gpt2, llama, shop):
    return cases.write_data(root, bert, gpt2, llama, shop)


@pytest.fixture(scope="module")
def alone(root, settings):
    def run(recipe):
        if not (out := root / f"alone-{recipe}").exists():
            jobs.train_here(out, settings(recipe))
        return out

    return run


@pytest.fixture(scope="module")
def resumed_on_two(cluster, root, settings):
    """Each recipe is stopped on two Ray Train workers under ZeRO 3, and resumed under ZeRO 2.

    Small micro-batches give the ranks different numbers of them.
    """
    with contextlib.ExitStack() as leases:
        prepared = [leases.enter_context(jobs.prepared(root / r, settings(r))) for r in CASES]

        def work():
            train, device = load_trainer(LaunchSettings(), on_gpu=False), join_ranks(120)

            for job in prepared:
                stages = (1, 1) if job.spec.recipe == "pseudo-label" else (3, 2)
                for zero, stop_after in zip(stages, (3, None)):
                    settings = job.settings.model_copy(update={"zero": zero, "micro_tokens": 300})
                    train(
                        dataclasses.replace(job, settings=settings),
                        device,
                        jobs.Listener(stop_after),
                    )
                    torch.distributed.barrier()

        ray_trainer(work, prepared[0], Placement(2, 1, gpu=False), restarts=0).fit()
    return root


@pytest.mark.parametrize("case", [*CASES, "galaxy-dialog"])
def test_the_loss_curve_is_the_stored_one(alone, root, settings, case):
    """After a deliberate change of the numerics, delete the case's file to record it again."""
    if case in CASES:
        run = alone(case)
    else:
        longer = {"layout": "dialog", "steps": 20, "dropout": 0.1, "labeled_ratio": 0.5}
        longer["attention_dropout"] = True
        jobs.train_here(run := root / case, settings("galaxy"), longer)
    curve, file = cases.curve_of(run), cases.curve_file(case)
    if not file.exists():
        file.write_text("".join(json.dumps(row) + "\n" for row in curve))
        pytest.fail(f"{file.name} was missing, and is now recorded.")
    assert curve == [pytest.approx(row, rel=1e-3, abs=1e-5) for row in cases.stored_curve(case)]


@every_recipe
def test_two_workers_that_resume_equal_one_that_does_not(alone, resumed_on_two, recipe):
    one, two = alone(recipe), resumed_on_two / recipe
    assert_close(jobs.last_weights(two), jobs.last_weights(one), atol=2e-5, rtol=1e-3)
    for ours, theirs in zip(jobs.rows(two), jobs.rows(one), strict=True):
        names = [
            n
            for n in theirs
            if n.startswith(("loss", "valid/", "grad_norm", "accept", "reward"))
            and theirs[n] is not None
            and (n != "grad_norm/inference" or recipe == "pseudo-label")  # Only below ZeRO 2.
        ]
        assert {n: ours[n] for n in names} == pytest.approx(
            {n: theirs[n] for n in names}, 1e-3, 1e-5
        )
    losses = {
        name
        for row in jobs.rows(one)
        for name in row
        if name.startswith("loss/") and abs(row[name]) > 1e-9
    }
    # Without dropout, galaxy's two views agree.
    unused = {"single-input": ["context", "risk"], "galaxy": ["kl"]}.get(recipe, [])
    assert losses == {
        f"loss/{name}" for name in actwise.load(one).recipe.losses if name not in unused
    }
    assert ("acceptance_rate" in jobs.rows(two)[-1]) == (recipe == "jsa")


@every_recipe
def test_no_prediction_reads_a_later_token(alone, recipe):
    model = actwise.load(alone(recipe))
    if recipe == "plato":  # The posterior reads the reply by design, so hold the latent still.
        torch.nn.init.zeros_(model.recipe.posterior.weight)
    first, second = (model.logits(DIALOG, f"there is no {word} today") for word in ("bus", "room"))
    labels = [
        model.recipe.layout.labels(example.turns[-1].tokens)
        for example in model._with_replies(DIALOG, ["there is no bus", "there is no room"])
    ]
    changed = next(at for at, (a, b) in enumerate(zip(*labels)) if a != b)
    assert_close(first[: changed + 1], second[: changed + 1])
    assert not torch.allclose(first[changed + 1], second[changed + 1])


@every_recipe
def test_a_reloaded_model_gives_the_figures_that_the_trained_one_gave(alone, settings, recipe):
    run, data = alone(recipe), {name: settings(recipe)[name] for name in ("data", "precision")}
    decode = {"decode.max_tokens": 4, "replies": 10} if not settings_class(recipe).for_tasks else {}
    found = evaluate(EvaluateConfig.parse({"model": str(run), "examples": 4}, data, decode))
    validated = {
        k.removeprefix("valid/"): v for k, v in jobs.rows(run)[-1].items() if "valid/" in k
    }
    shared = {name for name in found if validated.get(name) is not None}
    assert {"token_nll", "combined"} & shared and {"bleu", "bleu_4"} & found.keys()
    assert {k: found[k] for k in shared} == pytest.approx({k: validated[k] for k in shared}, 1e-4)


@pytest.mark.parametrize("recipe", [name for name in CASES if not settings_class(name).for_tasks])
def test_cached_decoding_of_a_batch_gives_the_logits_that_training_computes(
    alone, recipe, monkeypatch
):
    model, seen, choices = actwise.load(alone(recipe)), [], Search._choices
    network = model.recipe
    if recipe == "plato":
        torch.nn.init.zeros_(network.posterior.weight)

    def watched(search, logits, paths, step):
        seen.extend(
            (path.prompt, list(path.tokens), row.clone())
            for path, row in zip(paths, logits)
            if path
        )
        return choices(search, logits, paths, step)

    monkeypatch.setattr(Search, "_choices", watched)
    dialogs = [DIALOG, "thanks"]
    model.replies(dialogs, beams=2, temperature=0, min_tokens=4, max_tokens=4, candidates=1)
    assert len(seen) == 2 * 7
    for prompt, tokens, logits in seen:
        pieces = network.pieces_of([with_reply(model._examples(dialogs)[prompt], tokens)], REPLIES)
        expected = network.logits(network.collate(pieces, REPLIES))[-1]
        assert_close(logits, expected.detach(), atol=1e-5, rtol=1e-4)


@every_recipe
def test_bf16_stays_close_to_fp32_on_the_best_device(alone, settings, recipe, tmp_path):
    with jobs.prepared(tmp_path, settings(recipe), {"batch": 3, "labeled_share": None}) as job:
        sampler = Sampler(Shards(job.shards), job.mixture)
        examples = sampler.split.read(sampler.picks(job.steps), 1)
    model, losses = actwise.load(alone(recipe)).recipe, []
    half, full = (Compute(model.device, precision) for precision in ("bf16", "fp32"))
    with half.autocast():
        explored = model.explore(examples, Step())[0] if model.explores else examples
        assert model.respond(split_replies(examples)[:2], model.decoding.changed(max_tokens=3))
    for compute in (half, full):
        batch = Collator(model.train(), compute).micro_batches(explored, progress=1.0)[0]
        losses.append(model.objective(model(batch, compute.precision), batch.counts))
        losses[-1].backward()
    assert_close(*losses, atol=0, rtol=0.03)


@pytest.mark.parametrize("recipe", ["galaxy", "dialogpt", "bob"])
def test_a_sample_does_not_depend_on_its_place_in_the_batch(alone, recipe):
    model, sampled = actwise.load(alone(recipe)), {"temperature": 1, "max_tokens": 8}
    by_itself = model.reply(DIALOG, **sampled)
    assert model.replies(["thanks", DIALOG], **sampled)[1] == by_itself
    assert model.reply(DIALOG, seed=1, **sampled) != by_itself


def test_content_parts_are_read_as_text(alone):
    model, parts = actwise.load(alone("galaxy")), [{"type": "text", "text": "i need a taxi"}]
    assert model.acts([{"role": "user", "content": parts}]) == model.acts("i need a taxi")


WITHOUT_ACTWISE = """
import json, sys, torch, transformers
sys.modules.update(dict.fromkeys(["actwise", "ray", "pydantic", "msgspec", "deepspeed"]))
dialog, found = json.loads(sys.argv[1]), {}
for folder, name in json.loads(sys.argv[2]).items():
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    auto = getattr(transformers, name)
    model = auto.from_pretrained(folder, trust_remote_code=True)
    if folder.endswith(("galaxy", "dialogpt")):
        model.save_pretrained(f"{folder}-saved")
        model = auto.from_pretrained(f"{folder}-saved", trust_remote_code=True)
    if hasattr(model.dialog, "use_entities"):
        model.dialog.use_entities(json.loads(sys.argv[3]))
    plain, report = auto.from_pretrained(folder, trust_remote_code=False, output_loading_info=True)
    assert all("pooler" in key for key in report["missing_keys"]) and not report["unexpected_keys"]
    text = "<|endoftext|>".join([*dialog["messages"], "booked"])
    found[folder] = {
        "logits": model.dialog.logits(dialog, "booked"),
        "reply": model.dialog.reply(dialog, max_tokens=5),
        "plain": plain(**tokenizer(text, return_tensors="pt"))[0][0].detach(),
    }
torch.save(found, sys.argv[4])
"""


def test_an_export_gives_the_same_logits_and_replies_without_actwise(alone, tmp_path):
    folders = {
        str(tmp_path / r): export(str(alone(r)), str(tmp_path / r))["auto_class"]
        for r in CASES
        if r != "sft"
    }
    entities = actwise.load(alone("jsa")).recipe.codec.domain.entities
    assert not any(w in (tmp_path / "jsa/actwise.json").read_text() for w in ("euros", "green"))
    words = [*map(json.dumps, (DIALOG, folders, entities)), tmp_path / "found.pt"]
    environment = os.environ | {"HF_MODULES_CACHE": str(tmp_path / "modules")}
    subprocess.run([sys.executable, "-c", WITHOUT_ACTWISE, *words], check=True, env=environment)
    for folder, found in torch.load(tmp_path / "found.pt").items():
        model = actwise.load(alone(Path(folder).name))
        expected = model.logits(DIALOG, "booked")
        assert_close(found["logits"], expected, atol=1e-4, rtol=0)
        assert found["reply"] == model.reply(DIALOG, max_tokens=5)
        if folder.endswith("dialogpt"):
            assert_close(found["plain"][-len(expected) :], expected, atol=1e-4, rtol=0)


@every_recipe
def test_a_collator_without_weights_makes_the_same_batches(alone, root, settings, recipe):
    model = actwise.load(alone(recipe)).recipe
    with jobs.prepared(root / f"collated-{recipe}", settings(recipe)) as job:
        sampler = Sampler(Shards(job.shards, job.spec.acts), job.mixture)
    examples = sampler.split.read(sampler.picks(job.steps), 1)
    examples = model.explore(examples, Step())[0] if model.explores else examples
    collator = Collator(model, Compute())
    copy = pickle.loads(pickle.dumps(collator))
    assert all(weight.is_meta for weight in copy.recipe.parameters())
    for ours, theirs in zip(*(c.micro_batches(examples, True, 1.0) for c in (copy, collator))):
        assert ours.counts == theirs.counts
        assert_close(model(ours), model(theirs), atol=0, rtol=0)
