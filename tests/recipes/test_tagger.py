"""The tagger, and what it does for the policy."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import actwise
from actwise.batches.layouts import Example
from actwise.batches.sampling import Sampler
from actwise.model.hardware.compute import Compute
from actwise.recipes.collator import Collator
from actwise.recipes.galaxy.tagging import StoredTagger
from actwise.shards.turn import ASSISTANT, USER, Turn
from actwise.tagging.report import report
from actwise.tagging.utterances import Utterances
from actwise.training.evaluate import evaluate
from actwise.training.using import EvaluateConfig
from tests import jobs, toys

ACTS, WORDINGS = 4, 12


def planted(rng, labeled):
    """Each act has many wordings that share no word, and the user's act decides the reply's."""
    turns = []
    for act in rng.integers(0, ACTS, 3).tolist():
        for speaker in (USER, ASSISTANT):
            wording = 100 + 3 * ((2 * act + speaker) * WORDINGS + rng.integers(WORDINGS))
            tokens = np.array([wording, wording + 1, rng.integers(50), wording + 2])
            acts = [act + ACTS * speaker] if labeled else []
            turns.append(Turn(tokens, speaker, speaker == ASSISTANT, acts))
    return turns


def fitted(dialogs):
    stored = StoredTagger()
    stored.fit(dialogs, 2 * ACTS)
    return lambda some: torch.from_numpy(stored.tagger.probabilities(Utterances.of_turns(some)))


@pytest.mark.parametrize("seed", [1, 2])  # With these, every act has a label.
def test_unlabelled_dialogs_teach_wordings_that_no_label_has(seed):
    rng = np.random.default_rng(seed)
    few, logs, test = ([planted(rng, n != 600) for _ in range(n)] for n in (5, 600, 100))
    truth = torch.tensor([turn.acts[0] for turns in test for turn in turns])
    alone, helped = (
        (fitted(dialogs)(test).argmax(1) == truth).float().mean() for dialogs in (few, few + logs)
    )
    assert alone < 0.75 and helped > 0.95


def test_a_dialogs_tags_do_not_depend_on_the_others():
    rng = np.random.default_rng(0)
    dialogs = [planted(rng, True) for _ in range(20)]
    tagger = fitted(dialogs)
    assert_close(tagger(dialogs), torch.cat([tagger([one]) for one in dialogs]))


def test_neighbours_are_the_other_speakers_nearest_utterances():
    def dialog(*speakers):
        return [Turn(np.array([5]), speaker) for speaker in speakers]

    before, after = Utterances.of_turns([dialog(1, 1, 0, 0, 1), dialog(1, 1, 1)]).neighbours
    assert before.tolist() == [-1, -1, 1, 1, 3, -1, 5, 6]
    assert after.tolist() == [2, 2, 4, 4, -1, 6, 7, -1]


def test_probabilities_match_the_noise_in_the_labels():
    rng = np.random.default_rng(0)

    def noisy(turns):
        wrong = [[int(rng.integers(ACTS)) + ACTS * turn.speaker] for turn in turns]
        return [t._replace(acts=w) if rng.random() < 0.3 else t for t, w in zip(turns, wrong)]

    train, test = ([noisy(planted(rng, True)) for _ in range(300)] for _ in range(2))
    labels = np.eye(2 * ACTS)[[turn.acts[0] for turns in test for turn in turns]]
    found = report(Utterances.of_turns(test), fitted(train)(test).numpy(), labels, "abcdefgh")
    for metrics in found.values():
        low, high = metrics["interval"]
        assert low < metrics["f1"] < high and 0.7 < metrics["f1"] < 0.82  # The best is 0.775.
        assert metrics["calibration_error"] < 0.04
        assert len(metrics["acts"]) == ACTS and metrics["confusions"][0]["turns"] > 5


def test_a_tag_trains_as_the_same_label_would():
    rng = np.random.default_rng(0)
    model = toys.model("dialog")
    model.tagger.fit([toys.dialog(rng, 8) for _ in range(20)], len(toys.ACTS))
    turns = toys.dialog(rng, 12, labeled=0.4)
    tagged = model.tagger.tagged(Example(turns, range(12), {})).turns
    labeled = [turn._replace(acts=turn.acts or turn.tags, tags=()) for turn in tagged]

    def losses(some):
        (batch,) = Collator(model, Compute()).micro_batches(
            [Example(some, list(range(1, 12, 2)), {})]
        )
        sums = model(batch)
        return [sums[name] / batch.counts[name] for name in ("act", "tag")]

    (act, tag), (all_labeled, none) = losses(turns), losses(labeled)
    assert min(act, tag) > 0 == none
    assert_close(act + tag, all_labeled)


FEW = {"labeled_ratio": 0.02, "steps": 120, "batch": 12, "lr": 2e-2, "valid_every": 120}
FEW |= {"dropout": 0, "loss.kl": 0, "loss.selection": 0, "loss.state": 0}


@pytest.fixture(scope="module")
def few_labels(toy_settings, tmp_path_factory):
    run = tmp_path_factory.mktemp("few-labels")
    return run, jobs.train_here(run, toy_settings, FEW)


def test_evaluate_and_python_use_the_runs_tagger(few_labels):
    metrics = evaluate(EvaluateConfig(model=str(few_labels[0]), replies=0))
    assert (
        metrics["tagger"]["assistant"]["f1"] == metrics["tag_f1"] == few_labels[1]["valid/tag_f1"]
    )
    own = {"role": "assistant", "content": "goodbye", "acts": ["inform"]}
    system = {"role": "system", "content": "be kind"}
    record = {"id": 7, "messages": [system, {"role": "user", "content": "thanks"}, own]}
    texts, tagged = actwise.load(few_labels[0]).tag([["goodbye", "i need a taxi"], record])
    assert (texts[0]["acts"], texts[0]["labels"]) == (["bye"], "model-labelled")
    assert (tagged["id"], tagged["messages"][::2]) == (7, [system, own])
    assert "act_scores" in tagged["messages"][1] and "acts" not in record["messages"][1]


def test_a_few_labels_and_the_logs_train_the_policy(few_labels):
    run, outcome = few_labels
    assert min(outcome["valid/tag_f1"], outcome["valid/act_f1"]) > 0.9
    assert all(row["loss/act"] > 0 and row["loss/tag"] > 0 for row in jobs.rows(run))


@pytest.mark.parametrize("tag", [0, 10])
def test_every_step_has_a_labelled_example(toy_settings, tmp_path, tag):
    with jobs.prepared(tmp_path, toy_settings, FEW, {"loss.tag": tag}) as job:
        sampler = Sampler(jobs.shards_of(job), job.mixture)
    assert all(any(pick.labeled for pick in sampler.picks(step)) for step in range(1, 300))


@pytest.mark.parametrize("has_tagger", [True, False])
def test_going_on_with_unlabelled_logs_keeps_the_acts(
    few_labels, toy_settings, corpus, tmp_path, has_tagger
):
    first = few_labels[0]
    if not has_tagger:
        first = tmp_path / "first"
        jobs.train_here(first, toy_settings, FEW, {"labeled_ratio": 1, "loss.tag": 0})
    records = list(map(json.loads, Path(corpus).read_text().splitlines()))
    for message in (message for record in records for message in record["messages"]):
        message.pop("acts", None)
    (tmp_path / "logs.jsonl").write_text("\n".join(map(json.dumps, records)))
    later = {"data": str(tmp_path / "logs.jsonl"), "model": str(first), "precision": "fp32"}
    jobs.train_here(tmp_path / "later", FEW, later, {"labeled_ratio": 1, "lr": 4e-2})
    model = str(tmp_path / "later/model")
    metrics = evaluate(EvaluateConfig(model=model, data=[toy_settings["data"]], replies=0))
    assert metrics["act_f1"] > 0.9
    assert actwise.load(model).recipe.tagger.is_fitted
