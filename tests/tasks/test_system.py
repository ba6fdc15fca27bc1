"""A fine-tuned model, from its run to a conversation."""

import copy
import json

import pytest
import torch

import actwise
from actwise.errors import UserError
from actwise.generation.prefixes import PrefixCache
from actwise.generation.settings import Decoding
from actwise.inference.loading import load_model
from actwise.inference.rollout import infer, rollout
from actwise.labeling.config import LabelConfig
from actwise.labeling.label import label
from actwise.recipes.base import REPLIES, with_reply
from actwise.storage import Location
from actwise.tasks import predictions, scoring
from actwise.tasks.corpus import TaskCorpus
from actwise.tasks.options import TaskOptions
from actwise.training.evaluate import evaluate
from actwise.training.using import EvaluateConfig
from tests import jobs
from tests import shop as toy_shop


@pytest.fixture(scope="module")
def dialogs(shop_run):
    return TaskCorpus.stored(Location.of(shop_run / "shards")).part("valid")


def test_a_conversation_tracks_the_state_and_fills_in_the_entity(shop_run):
    model, messages = actwise.load(shop_run), []
    for text in ("i want a blue chair", "a large one", "how much is it ?"):
        messages.append({"role": "user", "content": text})
        messages.append(model.reply(messages))
    asked, offered, priced = messages[1::2]
    assert (asked["acts"], asked["matches"]) == (["request"], 2)
    assert offered["state"] == {"chair": {"colour": "blue", "size": "large"}}
    assert (offered["content"], priced["content"]) == ("we have the elm", "it costs 35 euros")
    assert model.reply([message["content"] for message in messages[:-1]]) == priced
    assert model.reply(["i need a green chair", "which size ?", "a large one"])["matches"] == 0
    assert next(iter(model.acts("i want a red chair"))) == "request"
    assert model.rank("i want a red chair", ["goodbye", "which size ?"])[0][0] == "which size ?"


def test_conducting_many_dialogs_equals_plain_decoding_of_each(shop_run, dialogs, monkeypatch):
    model = load_model(Location.of(shop_run / "model"))
    fast = rollout(model, dialogs, model.decoding)

    def plainly(examples, decoding, given):
        (example,), tokens, forced = examples, [], model.grammar(examples, given)
        while True:
            states = model.encode(model.pieces_of([with_reply(example, tokens)], REPLIES))["reply"]
            likeliest = model.spec.outputs[int(model.stack.logits(states[-1]).argmax())]
            if (token := forced(0, tokens) or likeliest) == model.spec.eos:
                return [tokens]
            tokens.append(token)

    monkeypatch.setattr(model, "respond", plainly)
    assert fast == [rollout(model, [dialog], model.decoding)[0] for dialog in dialogs]


def test_no_gold_label_is_read_without_its_switch(shop_run, dialogs):
    model, wrong = load_model(Location.of(shop_run / "model")), copy.deepcopy(dialogs)
    for exchange in (exchange for dialog in wrong for exchange in dialog.exchanges):
        exchange.state, exchange.reply = {"chair": {"colour": "red", "size": "small"}}, "goodbye"
        exchange.domains, exchange.booking, exchange.acts = ["other"], "fail", []
    answers = rollout(model, dialogs, Decoding())
    assert rollout(model, wrong, Decoding()) == answers
    for switch in ("state", "domain", "history"):
        assert rollout(model, wrong, Decoding(), [switch]) != answers
    told = rollout(model, wrong, Decoding(), ["state"])
    assert {turn.state["chair"]["colour"] for turns in told for turn in turns} == {"red"}


def test_evaluate_equals_validation_on_any_workers_and_its_file_scores_alike(
    cluster, shop_run, shop, tmp_path
):
    settings = {"model": str(shop_run), "data": shop["data"], "out": str(tmp_path / "p.json")}
    report = evaluate(EvaluateConfig.parse(settings))
    assert report["combined"] == pytest.approx(jobs.rows(shop_run)[-1]["valid/combined"])
    assert (report["match"], report["gold"]) == (100, [])
    assert evaluate(EvaluateConfig.parse(settings, {"workers": 2})) == report
    shards = [str(shop_run / "shards")]
    scored = predictions.score(settings["out"], shards, "valid", TaskOptions(task="own"), print)
    assert scored["combined"] == report["combined"]


def test_labels_are_written_out_and_marked(shop_run, tmp_path):
    records = toy_shop.records(12)
    bare = copy.deepcopy(records)
    for message in (message for record in bare[1:] for message in record["messages"]):
        message.pop("state", None), message.pop("acts", None)
    source, out = toy_shop.write(tmp_path, bare[1:]), tmp_path / "out.jsonl"
    config = LabelConfig(model=str(shop_run), data=source["data"], out=str(out))
    assert label(config)["model_labelled"] == 11
    written = list(map(json.loads, out.read_text().splitlines()))
    assert [record["labels"] for record in written] == ["model-labelled"] * 11
    marks = {"labels": "model-labelled", "state_labels": "model-labelled"}
    for found, true in zip(written, records[1:]):
        for ours, theirs in zip(found["messages"][1::2], true["messages"][1::2]):
            assert ours == theirs | {"state": {"chair": theirs["state"]}} | marks
    in_python = actwise.load(shop_run).tag(bare)
    assert [record["messages"] for record in in_python] == [
        record["messages"] for record in [records[0], *written]
    ]

    # They are trained on, but only people's states are held out.
    people = [record | {"id": f"p{record['id']}"} for record in toy_shop.records(30)[20:]]
    both = toy_shop.write(tmp_path, [*written, *people])
    corpus = TaskCorpus.read([both["data"]], TaskOptions(task="own", db=both["db"]), print)
    corpus.hold_out()
    assert {dialog.id[0] for dialog in corpus.dialogs if dialog.split == "valid"} == {"p"}
    assert sum(dialog.is_labeled for dialog in corpus.dialogs) == 21

    # With some labels, a tagger names the acts, and people's states stay.
    again = label(config.model_copy(update={"data": [both["data"]]}))
    assert again["tagged_turns"] == again["turns"] - again["kept_labels"]
    relabeled = list(map(json.loads, out.read_text().splitlines()))
    assert [r["messages"][1::2] for r in relabeled[11:]] == [r["messages"][1::2] for r in people]


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_keys_and_values_that_are_kept_between_turns_change_nothing(
    family, request, shop, dialogs, tmp_path, monkeypatch
):
    settings = {"backbone": request.getfixturevalue(family), "context": "dialog", "steps": 12}
    jobs.train_here(tmp_path, shop, settings, {"valid_examples": 2, "max_turn_tokens": 16})
    model, rows = load_model(Location.of(tmp_path / "model")), []
    model.stack.layers[0].register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))

    def run():
        rows.clear()
        return rollout(model, dialogs, Decoding()), infer(model, dialogs), sum(rows)

    *kept, few_rows = run()
    monkeypatch.setattr(PrefixCache, "known", lambda self, sequence: [])
    *plain, many_rows = run()
    assert kept == plain and few_rows < many_rows


def test_fine_tuning_keeps_a_pretrained_models_weights_and_act_head(toy_settings, shop, tmp_path):
    jobs.train_here(tmp_path / "pre", toy_settings)
    start = {"model": str(tmp_path / "pre"), "steps": 1, "lr": 1e-12, "valid_examples": 1}
    jobs.train_here(tmp_path / "task", shop, start)
    before, after = (jobs.last_weights(tmp_path / name) for name in ("pre", "task"))
    for name in ("act_head.weight", "stack.turn_bias", "stack.tokens.weight"):
        torch.testing.assert_close(after[name][: len(before[name])], before[name])


def test_gpt2_is_trained_as_ubar_on_the_users_words_too(gpt2, shop, tmp_path):
    jobs.train_here(tmp_path, shop, {"backbone": gpt2, "steps": 2, "valid_examples": 2})
    model = load_model(Location.of(tmp_path / "model"))
    assert (model.spec.layout, model.settings.context) == ("flat", "dialog")
    (example,) = actwise.load(tmp_path)._examples([["a red chair", "which size ?", "small"]])
    (piece,) = model.pieces(example, model.views(training=True))
    assert [turn.is_reply for turn in piece.replies] == [False, True]


def test_entities_of_an_unknown_domain_are_refused(shop_run):
    with pytest.raises(UserError, match=r"no domain 'chairs'\. Its domains are: chair"):
        actwise.load(shop_run).use_entities({"chairs": toy_shop.ITEMS})


def test_predictions_for_other_dialogs_leave_the_runs_own(shop_run, tmp_path):
    records = toy_shop.records(30)
    for record in records:
        record["messages"][0]["content"] += " please"
    other = toy_shop.write(tmp_path, records)["data"]
    own, theirs = (
        evaluate(EvaluateConfig(model=str(shop_run), data=data))["predictions"]
        for data in ([], [other])
    )
    assert own == str(shop_run / "predictions-valid.json") != theirs


def test_a_task_without_entities_is_scored_by_its_states(shop):
    options = TaskOptions(task="own")
    corpus = TaskCorpus.read([shop["data"]], options, print)
    dialogs = corpus.part("train")
    true = {dialog.id: copy.deepcopy(dialog.exchanges) for dialog in dialogs}
    right = scoring.metrics(corpus.domain, dialogs, true, options)
    assert (right["match"], right["success_f1"]) == (100, None)
    for turns in true.values():
        turns[-1].state = {}
    assert scoring.metrics(corpus.domain, dialogs, true, options)["combined"] == right["bleu"]


def test_fine_tuning_resets_a_turn_bias_that_no_state_loss_has_shaped(toy_settings, shop, tmp_path):
    jobs.train_here(tmp_path / "pre", toy_settings, {"loss.state": 0})
    frozen = {"steps": 1, "lr": 1e-12, "valid_examples": 1}
    starts = {
        "task": {"model": str(tmp_path / "pre")},
        "fresh": {"backbone": toy_settings["backbone"]},
    }
    for name, start in starts.items():
        jobs.train_here(tmp_path / name, shop, frozen, start)
    pre, task, fresh = (
        jobs.last_weights(tmp_path / name)["stack.turn_bias"] for name in ("pre", *starts)
    )
    assert torch.allclose(task, fresh) and not torch.allclose(task, pre)
