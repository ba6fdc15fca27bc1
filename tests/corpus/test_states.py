"""Each corpus's states, acts and slot values reach the shards as frames."""

import json

import pytest

from actwise.shards.ingest import ingest
from actwise.shards.reading import Shards
from actwise.storage import Location
from tests.corpus.helpers import options, save

ASKED, ANSWERED = "A table in Ely", "Try Luigi's in Ely."
TEMPLATE = "try [value_name] in [value_area]."
OFFER = [["", "offer", ["name"]]]


def turns(user, system):
    return [
        {"speaker": "USER", "utterance": ASKED, **user},
        {"speaker": "SYSTEM", "utterance": ANSWERED, **system},
    ]


def segments(text, name):
    return [{"text": text, "annotations": [{"name": f"table_booking.{name}.accept"}]}]


SGD_STATE = {"service": "Restaurants_1", "actions": [], "state": {"slot_values": {"area": ["Ely"]}}}
SGD_OFFER = {"actions": [{"act": "OFFER", "slot": "name", "values": ["Luigi's"]}]}
CONVLAB_OFFER = {"non-categorical": [{"intent": "offer", "slot": "name", "value": "Luigi's"}]}
WOZ_SYSTEM = {"text": ANSWERED, "metadata": {"restaurant": {"semi": {"area": "ely", "food": ""}}}}
WOZ_SYSTEM["dialog_act"] = {"Restaurant-Recommend": [["Name", "Luigi's"]]}
CASES = {
    "sgd": (
        [{"turns": turns({"frames": [SGD_STATE]}, {"frames": [SGD_OFFER]})}],
        ("restaurant", OFFER, TEMPLATE),
    ),
    "convlab": (
        [
            {
                "dataset": "sgd",
                "data_split": "train",
                "turns": turns(
                    {"state": {"restaurant": {"area": "Ely", "food": ""}}},
                    {"dialogue_acts": CONVLAB_OFFER},
                ),
            }
        ],
        ("restaurant", OFFER, TEMPLATE),
    ),
    "multiwoz": (
        {"A.json": {"log": [{"text": ASKED, "metadata": {}}, WOZ_SYSTEM]}},
        ("restaurant", [["", "recommend", ["name"]]], TEMPLATE),
    ),
    "taskmaster": (
        [
            {
                "conversation_id": "a",
                "utterances": [
                    {"speaker": "USER", "text": ASKED, "segments": segments("Ely", "area")},
                    {
                        "speaker": "ASSISTANT",
                        "text": ANSWERED,
                        "segments": segments("Luigi's", "name"),
                    },
                ],
            }
        ],
        ("", [], TEMPLATE),
    ),
    "simjoint": (
        [
            {
                "turns": [
                    {
                        "user_utterance": {"text": ASKED},
                        "dialogue_state": [{"slot": "area", "value": "ely"}],
                    },
                    {
                        "system_utterance": {"text": ANSWERED},
                        "system_acts": [{"type": "OFFER", "slot": "name", "value": "luigi's"}],
                    },
                ]
            }
        ],
        ("", OFFER, TEMPLATE),
    ),
    "kvret": (
        [
            {
                "scenario": {"task": {"intent": "navigate"}},
                "dialogue": [
                    {"turn": "driver", "data": {"utterance": ASKED}},
                    {
                        "turn": "assistant",
                        "data": {"utterance": ANSWERED, "slots": {"area": "Ely"}},
                    },
                ],
            }
        ],
        ("navigate", [], "try luigi's in [value_area]."),
    ),
    "camrest": (
        [
            {
                "dial": [
                    {
                        "usr": {
                            "transcript": ASKED,
                            "slu": [{"act": "inform", "slots": [["area", "ely"]]}],
                        },
                        "sys": {"sent": ANSWERED},
                    }
                ]
            }
        ],
        ("", [], "try luigi's in [value_area]."),
    ),
}


def frames(tmp_path, name, content, **flags):
    ingest([save(tmp_path / name, content)], tmp_path / "shards", options(**flags))
    return [json.loads(t.frame) for t in Shards([Location.of(tmp_path / "shards")])[0] if t.frame]


@pytest.mark.parametrize("corpus", CASES)
def test_a_public_corpus(tmp_path, corpus):
    content, (domain, plan, template) = CASES[corpus]
    expected = {"state": {domain: {"area": "ely"}}, "plan": plan, "template": template}
    assert frames(tmp_path, "a.json", content) == [expected]


def test_a_users_state_holds_until_the_next_and_is_masked(tmp_path):
    rows = (
        "1,user,Hi,\n1,agent,I will write to a@b.org,mail=a@b.org\n1,user,Thanks,\n1,agent,Bye,\n"
    )
    found = frames(tmp_path, "a.csv", f"chat,role,text,state\n{rows}", mask_contacts=True)
    assert [frame["state"] for frame in found] == [{"": {"mail": "[email]"}}] * 2
    assert found[0]["template"] == "i will write to [value_mail]"


def test_a_tickets_status_is_no_dialog_state(tmp_path):
    assert (
        frames(tmp_path, "a.csv", "chat,role,text,state\n1,user,Hi,open\n1,agent,Yes?,open\n") == []
    )
