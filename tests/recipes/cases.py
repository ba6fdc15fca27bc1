"""A run of a few steps for each recipe, and the loss curve that it gives."""

import json
from pathlib import Path

from actwise.recipes.registry import settings_class
from actwise.shards.ingest import ingest
from actwise.shards.options import IngestOptions
from tests import jobs

CASES = {
    "galaxy": {"layout": "turn", "optimizer": "adamw", "second_view": "context"},
    "sft": {"max_turn_tokens": 20},
    "plato": {"plato.latents": 3},
    "dialogpt": {"dialogpt.mmi": True},
    "single-input": {"transfer.marking": "both", "loss.choice": 1},
    "multi-input": {"loss.choice": 1, "loss.context": 0.5, "loss.risk": 1, "batch": 3},
    "knowledge": {"knowledge.picks": 2},
    "bob": {"bob.warmup_share": 0.25},
    "supervised": {},
    **{name: {"labeled_ratio": 0.5} for name in ("pseudo-label", "variational", "self-training")},
    "jsa": {"labeled_ratio": 0.9, "labeled_share": 0.1, "batch": 40, "jsa.proposals": "sampled"},
}
COMMON = {
    "steps": 4,
    "batch": 6,
    "dropout": 0,
    "lr": 1e-3,
    "precision": "fp32",
    "valid_examples": 4,
}
CURVE = ("loss", "grad_norm", "valid/loss", "valid/token_nll")


def write_data(root, bert, gpt2, llama, shop):
    """Returns a function from a recipe's name to its run's settings."""
    dialogs, pairs = (
        jobs.write_corpus(root / "dialogs.jsonl", 80, grounded=True),
        root / "nli.jsonl",
    )
    records = [
        {"sentence1": f"i need a {thing}", "sentence2": f"a {other}", "gold_label": label}
        for thing, wrong in zip(jobs.THINGS, jobs.THINGS[1:])
        for other, label in ((thing, "entailment"), (wrong, "contradiction"))
    ]
    pairs.write_text("\n".join(map(json.dumps, records)))
    backbones = {"bert": bert, "gpt2": gpt2, "decoder": llama}
    for name, backbone in backbones.items():
        ingest([dialogs], root / name, IngestOptions(tokenizer=backbone))
    ingest([pairs], root / "nli", IngestOptions(tokenizer=bert))

    def of(recipe):
        family = "gpt2" if recipe == "supervised" else settings_class(recipe).family
        data = shop if settings_class(recipe).for_tasks else {"data": str(root / family)}
        if recipe == "bob":
            data = {"data": [str(root / "bert"), str(root / "nli")], "weights": [2, 1]}
        return COMMON | data | {"recipe": recipe, "backbone": backbones[family]} | CASES[recipe]

    return of


def curve_of(run):
    return [
        {name: round(value, 6) for name, value in row.items() if name.startswith(CURVE) and value}
        for row in jobs.rows(run)
    ]


def curve_file(case):
    return Path(__file__).with_name("curves") / f"{case}.jsonl"


def stored_curve(case):
    return list(map(json.loads, curve_file(case).read_text().splitlines()))
