"""Mistakes that would give a wrong result, or cost a user's files, stop the command."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch

from actwise.cli.main import main
from actwise.errors import UserError
from actwise.recipes.registry import RECIPES, recipe_class, settings_class
from tests import jobs


@pytest.fixture
def refusal(tmp_path, monkeypatch, capfd, cluster):
    """Runs a command that must be refused, and returns its message."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        assert main(list(map(str, words))) == 2
        return capfd.readouterr().err.splitlines()[-1]

    return run


@pytest.fixture(scope="module")
def toy_run(toy_settings, tmp_path_factory):
    run = tmp_path_factory.mktemp("toy-run")
    jobs.train_here(run, toy_settings)
    return run


def contents(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file())
    return {file: file.read_bytes() for file in files if file.name != "log.txt"}


def test_the_driver_finds_each_recipes_own_settings():
    assert all(settings_class(name) is recipe_class(name).Settings for name in RECIPES)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--plato.latents=5", "--plato.latents does nothing with --recipe galaxy"),
        ("--recipe=plato --loss.kl=2", "--loss.kl does nothing with --recipe plato"),
        ("--recipe=dialogpt --no-gate", "--gate does nothing"),
        ("--recipe=dialogpt --loss.backward=2", "while --dialogpt.mmi is off"),
        ("--recipe=dialogpt --loss.generation=0", "needs a weight above 0"),
        ("--recipe=dialogpt --best_by=act_f1", "has no act_f1"),
        ("--best_by=combined", "has no combined"),
        ("--mask_contacts", "--mask_contacts does nothing on shards"),
    ],
)
def test_a_pretraining_flag_that_would_do_nothing(refusal, toy_settings, flags, message):
    assert message in refusal("pretrain", *jobs.flags(toy_settings), *flags.split())
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "flag", ["--valid_share=0.2", "--labeled_share=0.5", "--tokenizer=x", "--write_dropped"]
)
def test_a_finetuning_flag_that_would_do_nothing(refusal, shop, flag):
    assert f"{flag.split('=')[0]} does nothing" in refusal("finetune", *jobs.flags(shop), flag)


def test_flags_that_would_do_nothing_with_a_trained_model(refusal, toy_run):
    assert "--gold.state does nothing" in refusal("evaluate", "--model", toy_run, "--gold.state")
    assert "without --data" in refusal("evaluate", "--model", toy_run, "--splits=hash")
    assert "--persona does nothing" in refusal("chat", "--model", toy_run, "--persona=i sing")


@pytest.mark.parametrize("name", ["log.txt", ".work/plan.txt", "shards/manifest.json"])
def test_a_users_file_in_out_is_kept(refusal, shop, toy_settings, name):
    (file := Path("out", name)).parent.mkdir(parents=True)
    file.write_text("mine")
    assert "is not a run" in refusal("pretrain", *jobs.flags(toy_settings), "--out=out")
    assert "is not a run" in refusal("finetune", *jobs.flags(shop), "--out=out")
    assert [f for f in Path("out").rglob("*") if f.is_file()] == [file]
    assert file.read_text() == "mine"


def test_finetuning_into_a_pretraining_run_changes_nothing(refusal, shop, corpus, bert):
    jobs.train_here("first", {"data": corpus, "backbone": bert, "steps": 1, "batch": 2})
    before = contents("first")
    assert "holds the --model" in refusal(
        "finetune", *jobs.flags(shop), "--model=first", "--out=first"
    )
    assert "a run of `actwise pretrain`" in refusal("finetune", *jobs.flags(shop), "--out=first")
    assert contents("first") == before


def test_a_refused_run_does_not_block_the_corrected_command(refusal, corpus, bert):
    common = {"backbone": bert, "steps": 1, "batch": 2}
    flags = jobs.flags(common | {"data": corpus, "out": "run", "valid_share": 0})
    assert "no replies in its valid split" in refusal("pretrain", *flags)
    assert jobs.train_here("run", common, {"data": corpus})["best_step"] == 1


def test_evaluate_replaces_no_input_and_no_foreign_file(refusal, toy_run, corpus):
    shutil.copy(corpus, "logs.jsonl")
    Path("notes.txt").write_text("mine")
    before, evaluate = contents("."), ["evaluate", f"--model={toy_run}", "--replies=2"]
    assert "inputs" in refusal(*evaluate, "--data=logs.jsonl", "--out=logs.jsonl")
    assert "did not write it" in refusal(*evaluate, "--out=notes.txt")
    assert contents(".") == before
    assert [main([*evaluate, "--out=replies.jsonl"]) for _ in range(2)] == [0, 0]


def test_evaluate_scores_no_dialog_that_was_trained_on(refusal, corpus, bert, capfd):
    assert main(["ingest", corpus, "--out=shards", f"--tokenizer={bert}"]) == 0
    outcome = jobs.train_here("run", {"data": "shards", "backbone": bert, "steps": 1, "batch": 2})
    capfd.readouterr()
    evaluate = ["evaluate", "--model=run", "--replies=0"]
    assert main([*evaluate, f"--data={corpus}", "--valid_share=0.5", "--json"]) == 0
    out, err = capfd.readouterr()
    assert json.loads(out)["examples"] == outcome["valid/examples"] and "trained on them" in err
    again = ["ingest", corpus, "--out=shards", f"--tokenizer={bert}", "--valid_share=0.5"]
    assert main([*again, "--overwrite"]) == 0
    assert "was started on other data" in refusal(*evaluate)


def test_shards_of_the_wrong_kind(refusal, shop_run, toy_settings, corpus, bert):
    flags = [f"--backbone={bert}", "--steps=1"]
    assert "a task's shards" in refusal("pretrain", *flags, f"--data={shop_run}/shards")
    Path("export").mkdir()
    shutil.copy(corpus, "export")
    Path("export/manifest.json").write_text('{"exported": "today"}')
    assert jobs.train_here("run", toy_settings, {"data": "export", "steps": 1})["best_step"] == 1
    assert "not written by actwise" in refusal("inspect", "export")


def test_a_task_that_the_tokenizer_cannot_spell(tmp_path, bert):
    messages = [{"role": "user", "content": "要红色的椅子"}]
    messages.append({"role": "assistant", "content": "好的", "state": {"colour": "红"}})
    lines = (json.dumps({"messages": messages * count}) for count in range(1, 5))
    (tmp_path / "shop.jsonl").write_text("\n".join(lines))
    settings = {"task": "own", "data": str(tmp_path / "shop.jsonl"), "backbone": bert}
    with pytest.raises(UserError, match=r"cannot spell.*multilingual"):
        jobs.train_here(tmp_path / "run", settings)


@pytest.mark.parametrize(
    "option",
    [
        {"scale_attn_by_inverse_layer_idx": True},
        {"scale_attn_weights": False},
        {"tie_word_embeddings": False},
    ],
)
def test_a_gpt2_that_computes_something_else(refusal, gpt2, corpus, option):
    config = Path(shutil.copytree(gpt2, "other"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | option))
    assert next(iter(option)) in refusal("pretrain", "--backbone=other", f"--data={corpus}")


def test_a_backbone_without_safetensors_is_refused_before_the_ingest(refusal, bert, corpus):
    Path(shutil.copytree(bert, "old"), "model.safetensors").rename("old/pytorch_model.bin")
    assert "no model.safetensors" in refusal("pretrain", "--backbone=old", f"--data={corpus}")
    assert not list(Path().glob("runs/*/shards"))


def test_a_tied_gpt2_may_store_its_table_as_the_head(tmp_path, gpt2, corpus):
    file = Path(shutil.copytree(gpt2, tmp_path / "tied"), "model.safetensors")
    weights = safetensors.torch.load_file(file)
    weights["lm_head.weight"] = weights.pop("transformer.wte.weight").clone()
    safetensors.torch.save_file(weights, tmp_path / "renamed")
    (tmp_path / "renamed").replace(file)
    settings = {"data": corpus, "recipe": "dialogpt", "steps": 1, "batch": 4}
    tied, plain = (
        jobs.train_here(tmp_path / name, settings, {"backbone": backbone})["valid/token_nll"]
        for name, backbone in (("a", str(file.parent)), ("b", gpt2))
    )
    assert tied == plain


def test_a_killed_export_can_be_run_again(refusal, toy_run, monkeypatch):
    from actwise.convert import export

    with monkeypatch.context() as patch:
        patch.setattr(export, "_tokenizer_config", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            export.export(str(toy_run), "out")
    assert main(["export", f"--model={toy_run}", "--out=out"]) == 0
    assert "Choose a new or empty folder" in refusal("export", f"--model={toy_run}", "--out=out")


def test_an_error_passes_on_no_escape_code(refusal):
    assert "\x1b" not in refusal("ingest", "a\x1b[2Jb.csv", "--out=shards")
