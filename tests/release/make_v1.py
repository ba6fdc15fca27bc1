"""Makes `v1.tar.xz`: tiny shards, models, runs and a sweep, as release 1c6a9af stores them.

Run it with that release's code and test helpers, not today's:

    git worktree add /tmp/v1 1c6a9af
    PYTHONPATH=/tmp/v1/platform:/tmp/v1 python tests/release/make_v1.py
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import torch
import transformers

import actwise
from actwise.engine.loop import train
from actwise.engine.process_group import join_process_group
from actwise.training.config import PretrainConfig
from actwise.training.pretrain import recorded
from actwise.training.run import locate
from tests import jobs, shop

ARCHIVE = Path(__file__).resolve().with_name("v1.tar.xz")
ROOT = Path("/tmp/actwise-v1")
COMMON = {"steps": 6, "batch": 6, "dropout": 0, "lr": 3e-3, "precision": "fp32"}
COMMON |= {"valid_examples": 8}
BERT = {"data": "shards", "backbone": "bert"}
GPT2 = {"data": "gpt2-shards", "backbone": "gpt2"}
TASK = {"task": "own", "data": "shop/dialogs.jsonl", "db": "shop/chair.csv", "backbone": "bert"}
UNFINISHED = {
    "galaxy": BERT | {"layout": "turn", "labeled_ratio": 0.5},
    "plato": BERT | {"plato.latents": 3},
    "dialogpt": GPT2 | {"dialogpt.mmi": True},
    "single-input": GPT2 | {"transfer.marking": "both", "loss.choice": 1},
    "multi-input": GPT2 | {"loss.choice": 1, "loss.context": 0.5},
    "knowledge": GPT2 | {"knowledge.picks": 2},
    "bob": BERT,
    "supervised": TASK | {"backbone": "gpt2"},
    **{
        name: TASK | {"labeled_ratio": 0.5}
        for name in ("jsa", "pseudo-label", "variational", "self-training")
    },
}
DIALOG = ["i want a red chair", "which size ?", "a small one"]


def write_inputs():
    jobs.write_corpus("dialogs.jsonl", 60, grounded=True)
    with Path("dialogs.jsonl").open("a") as file:  # Replies over the release's limit of 50 tokens.
        for thing in jobs.THINGS:
            texts = {"user": f"i need a {thing}", "assistant": f"there is no {thing} today " * 14}
            messages = [{"role": role, "content": text} for role, text in texts.items()]
            print(json.dumps({"messages": messages}), file=file)
    for name in ("shop", "gpt2"):
        Path(name).mkdir()
    shop.write(Path("shop"), shop.records(40))
    jobs.write_bert("bert")
    jobs.write_gpt2("gpt2", ["dialogs.jsonl", "shop/dialogs.jsonl"])
    torch.manual_seed(0)
    narrow = {"hidden_size": 8, "intermediate_size": 12}
    transformers.BertModel(
        transformers.BertConfig.from_pretrained("bert", **narrow)
    ).save_pretrained("bert")
    transformers.GPT2LMHeadModel(
        transformers.GPT2Config.from_pretrained("gpt2", n_embd=8, n_positions=640)
    ).save_pretrained("gpt2")


def command(*words):
    line = [sys.executable, "-m", "actwise", *words, "--json"]
    return json.loads(subprocess.check_output(line))


def run(out, settings, stop_after=None):
    with jobs.prepared(out, settings) as job:
        recorded(job)
        train(job, join_process_group(), jobs.Listener(stop_after))


def main():
    shutil.rmtree(ROOT, ignore_errors=True)
    ROOT.mkdir()
    os.chdir(ROOT)
    write_inputs()
    command("ingest", "dialogs.jsonl", "--out=shards", "--tokenizer=bert")
    command("ingest", "dialogs.jsonl", "--out=gpt2-shards", "--tokenizer=gpt2")

    unnamed = COMMON | {"data": "dialogs.jsonl", "backbone": "bert", "dropout": 0.1}
    cases = {f"runs/{locate(PretrainConfig.parse(unnamed)).name}": unnamed}
    cases |= {f"runs/{name}": COMMON | own | {"recipe": name} for name, own in UNFINISHED.items()}
    expected = {"unfinished": {}, "finished": {}}
    for out, settings in cases.items():
        run(out, settings, stop_after=3)
        run("unbroken", settings)
        expected["unfinished"][out] = {"settings": settings, "rows": jobs.rows("unbroken")}
        shutil.rmtree("unbroken")

    for name, kind, settings in (("first", "pretrain", BERT), ("shop", "finetune", TASK)):
        settings = COMMON | settings | {"steps": 60, "out": f"runs/{name}"}
        command(kind, *jobs.flags(settings))
        model = actwise.load(f"runs/{name}")
        expected["finished"][f"runs/{name}"] = {
            "settings": settings,
            "figures": command("evaluate", f"--model=runs/{name}", "--split=valid"),
            "reply": model.reply(DIALOG, max_tokens=12),
        }
    expected["sweep"] = COMMON | {"data": "dialogs.jsonl", "steps": 40, "out": "runs/sweep"}
    expected["sweep"]["backbone"] = str(ROOT / "bert")  # Its trials fail on a relative path.
    command("sweep", *jobs.flags(expected["sweep"]), "--grid=loss.kl=0,1")
    (model,) = Path("runs/mlflow-artifacts").glob("*/artifacts/model")
    shutil.move(model, "mlflow-model")

    Path("expected.json").write_text(json.dumps(expected))
    shutil.rmtree("runs/mlflow-artifacts")
    for pattern in ("log.txt", "mlflow.db*", "report.html"):
        for file in ROOT.rglob(pattern):
            file.unlink()
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(ROOT, ".")
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
