"""The jobs as Python functions."""

import pytest

import actwise
from actwise.errors import UserError


def test_each_job_takes_its_flags_as_keywords(cluster, bert, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shards = actwise.ingest(corpus, out=tmp_path / "shards", tokenizer=bert)["shards"]
    flags = {"backbone": bert, "steps": 2, "batch": 4, "valid_examples": 4}
    summary = actwise.pretrain(data=shards, out=tmp_path / "run", loss={"kl": 2}, **flags)
    assert "loss.kl: 2.0" in (tmp_path / "run/config.yaml").read_text()
    scored = actwise.evaluate(model=summary["run"], replies=0)
    assert scored["token_nll"] == pytest.approx(summary["valid/token_nll"])
    assert actwise.label(model=summary["run"], data=corpus, out="out.jsonl")["tagged_turns"]
    assert actwise.suggest(model=summary["run"], data=corpus, out="next.jsonl")["dialogs"] == 20
    with pytest.raises(UserError, match="--task is required"):
        actwise.finetune(data=corpus)
    with pytest.raises(UserError, match="Did you mean 'seed'"):
        actwise.sweep(seedz=2)
