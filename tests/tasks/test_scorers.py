import dataclasses
import functools
import json

import pytest

from actwise.corpus.readers.multiwoz_names import SLOTS
from actwise.errors import UserError
from actwise.tasks import predictions, scoring
from actwise.tasks.corpus import TaskCorpus
from actwise.tasks.dialogs import Exchange, Goal, TaskDialog, active_domains
from actwise.tasks.domain import Domain
from actwise.tasks.options import TaskOptions
from tests.corpus.helpers import CORPORA

published = pytest.mark.skipif(not CORPORA.exists(), reason="needs ../shared/corpora")
ENTITIES = {
    "hotel": [
        {"id": "1", "name": "acorn", "area": "north", "stars": "4"},
        {"id": "2", "name": "lovell", "area": "north", "stars": "2"},
    ],
    "train": [{"id": "a", "leave": "09:00"}, {"id": "b", "leave": "11:00"}],
}
WORLD = Domain("multiwoz", SLOTS, ENTITIES)
RIGHT = {"hotel": {"area": "north", "stars": "4"}}


def scored(replies, state=RIGHT, booked=("hotel",), **settings):
    gold = [
        Exchange("", "[value_name] is booked", RIGHT, domains=["hotel"], booked=list(booked))
    ] * 2
    dialog = TaskDialog("d", gold, "test", {"hotel": Goal(RIGHT["hotel"], ["phone", "reference"])})
    given = {"d": [Exchange("", reply, state) for reply in replies]}
    found = scoring.report(WORLD, [dialog], given, TaskOptions.parse(settings))
    return found["inform"], found["success"]


def test_inform_needs_the_right_offer_and_success_every_request():
    offer, details = "try [value_name]", "call [value_phone] about [value_reference]"
    assert scored([offer, details]) == (100, 100)
    assert scored(["try [hotel_name]s", "[phone] [ref]"]) == (100, 100)
    assert scored([offer, "call [value_phone]"]) == (100, 0)
    assert scored([offer, details], booked=()) == (100, 0)
    assert scored(["hello", details]) == (0, 0)


def test_the_standard_scorer_wants_a_subset_and_the_legacy_one_an_overlap():
    loose, replies = {"hotel": {"area": "north"}}, ["[value_name]", ""]
    assert scored(replies, loose)[0] == 0
    assert scored(replies, loose, scorer="legacy")[0] == 100


def test_gold_labels_count_only_when_they_are_switched_on():
    replies = ["[value_name]", ""]
    assert scored(replies, {})[0] == 0
    assert scored(replies, {}, **{"gold.state": True})[0] == 100
    elsewhere = RIGHT | {"train": {"day": "monday", "leave": "10:00", "people": "2"}}
    assert scored(replies, elsewhere)[0] == 0
    assert scored(replies, elsewhere, **{"gold.domain": True})[0] == 100


def test_the_active_domain_follows_the_changes():
    hotel, both = {"hotel": {"area": "x"}}, {"hotel": {"area": "y"}, "taxi": {"a": "1", "b": "2"}}
    assert active_domains([{}, hotel, hotel, both, both]) == ["", "hotel", "hotel", "hotel", "taxi"]


def test_match_and_success_f1():
    domain = Domain("camrest", {"r": ["food"]}, values={"thai": "food", "greek": "food"})
    thai, greek = ({"r": {"food": food}} for food in ("thai", "greek"))
    gold = [Exchange("", "[value_name] [value_phone]", thai), Exchange("", "bye", thai)]
    dialogs = [TaskDialog(name, gold) for name in "ab"]
    given = {
        "a": [Exchange("", "[value_phone] serves thai", thai), Exchange("", "bye", greek)],
        "b": [Exchange("", "[value_name]", greek), Exchange("", "bye", thai)],
    }
    found = scoring.metrics(domain, dialogs, given, TaskOptions())
    assert (found["match"], found["success_f1"], found["joint_goal_accuracy"]) == (50, 50, 50)
    perfect = scoring.metrics(domain, dialogs, dict.fromkeys("ab", gold), TaskOptions())
    assert perfect["combined"] == pytest.approx(200)


def test_predictions_without_states_are_refused_unless_asked_for(tmp_path):
    (file := tmp_path / "p.json").write_text(json.dumps({"D.json": [{"response": "hi"}]}))
    with pytest.raises(UserError, match=r"dialog D\.json.*--gold\.state"):
        predictions.read(str(file), WORLD, needs_states=True)
    assert list(predictions.read(str(file), WORLD, needs_states=False)) == ["d"]


@functools.cache
def multiwoz():
    options = TaskOptions(task="multiwoz", db=str(CORPORA / "multiwoz-db"))
    return TaskCorpus.read([str(CORPORA / "multiwoz-2.1/test.json.zip")], options, print)


def reported(name, **settings):
    corpus, options = multiwoz(), TaskOptions.parse(settings)
    file = str(CORPORA / f"multiwoz-predictions/{name}.json.gz")
    given = predictions.read(file, corpus.domain, not options.gold.state)
    return scoring.report(corpus.domain, corpus.part("test"), given, options)


@published
@pytest.mark.parametrize(
    ("name", "inform", "success", "bleu"),
    [
        ("galaxy-e2e", 85.4, 75.7, 19.64),
        ("galaxy-policy", 92.8, 83.5, 19.92),
        ("ubar", 83.4, 70.3, 17.6),
        ("pptod", 83.1, 72.7, 18.2),
    ],
)
def test_published_scores_are_reproduced(name, inform, success, bleu):
    found = reported(name, **{"gold.state": name == "galaxy-policy"})
    assert (found["inform"], found["success"]) == pytest.approx((inform, success), abs=1.5)
    assert found["bleu"] == pytest.approx(bleu, abs=1.0)
    assert found["missing_turns"] == ({"pmul3688": 1} if name == "pptod" else {})


@published
def test_missing_dialogs_are_reported_and_fail():
    found = reported("labes")
    assert len(found["missing_dialogs"]) == 56
    assert found["inform"] == pytest.approx(68.5 * 0.944, abs=1.5)


@published
def test_the_gold_corpus_scores_about_what_the_published_scorer_gives_it():
    dialogs = multiwoz().part("test")
    given = {d.id: [dataclasses.replace(e, domains=[]) for e in d.exchanges] for d in dialogs}
    found = scoring.metrics(multiwoz().domain, dialogs, given, TaskOptions())
    assert (found["inform"], found["success"]) == pytest.approx((93.7, 90.9), abs=1.5)
