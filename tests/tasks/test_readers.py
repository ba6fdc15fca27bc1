import csv
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actwise.corpus.text.spelling import tidy
from actwise.errors import UserError
from actwise.shards.tokenizer import load_tokenizer
from actwise.storage import Location
from actwise.tasks.corpus import TaskCorpus, text_key
from actwise.tasks.dialogs import Act, Exchange, TaskDialog
from actwise.tasks.domain import Domain
from actwise.tasks.multiwoz.turns import located
from actwise.tasks.options import TaskOptions
from actwise.tasks.spans import Codec, markers
from tests import shop as toy_shop
from tests.corpus.helpers import CORPORA, table


def read(data, **settings):
    sources = [str(source) for source in (data if isinstance(data, list) else [data])]
    return TaskCorpus.read(sources, TaskOptions.parse(settings), print)


@pytest.mark.skipif(not CORPORA.exists(), reason="needs ../shared/corpora")
@pytest.mark.parametrize(
    ("task", "source", "sizes"),
    [
        ("camrest", "camrest676/CamRest676.zip", [405, 135, 136]),
        ("kvret", "kvret", [2422, 302, 304]),  # Of 2,425, three have no answered turn.
        ("multiwoz", "multiwoz-2.0/val.json.zip", [900, 99, 0]),
        ("multiwoz", "multiwoz-samples/2.2", [4, 1, 0]),
    ],
)
def test_the_published_files_are_split_as_published(task, source, sizes):
    corpus = read(CORPORA / source, task=task, db=str(CORPORA / "multiwoz-db"))
    corpus.hold_out()
    assert [len(corpus.part(split)) for split in ("train", "valid", "test")] == sizes
    assert any("[value_" in e.reply for dialog in corpus.dialogs for e in dialog.exchanges)


REPLY = "Acorn has 4 stars. Call 01223353888 for the 09:15 train."


def multiwoz_folder(folder):
    for domain in ("restaurant", "hotel", "attraction", "train"):
        (folder / f"{domain}_db.json").write_text(json.dumps([{"id": "1", "name": "acorn"}]))
    return folder


def test_each_version_of_multiwoz_gives_the_same_exchange(tmp_path):
    acts = {
        "Hotel-Inform": [["Name", "Acorn"], ["Stars", "4"]],
        "Booking-Inform": [["none", "none"]],
    }
    state = {"hotel": {"semi": {"area": "dont care", "name": "not mentioned"}}}
    state["hotel"]["book"] = {"booked": [], "people": "2"}
    log = [{"text": "Any hotel", "metadata": {}}, {"text": REPLY, "metadata": state}]
    goal = {"hotel": {"info": {"area": "dontcare"}, "reqt": ["phone"], "book": {}}}
    values = {"hotel-area": ["dontcare"], "hotel-bookpeople": ["2"]}
    frame = {
        "service": "hotel",
        "state": {"slot_values": values, "requested_slots": ["hotel-phone"]},
    }
    turns = [
        {"speaker": "USER", "utterance": "Any hotel", "frames": [frame]},
        {"speaker": "SYSTEM", "utterance": REPLY, "turn_id": "1", "frames": []},
    ]
    versions = {
        "2.0": {
            "data": {"A.json": {"goal": goal, "log": log}},
            "dialogue_acts": {"A": {"1": acts}},
        },
        "2.1": {"data": {"A.json": {"goal": goal, "log": [log[0], log[1] | {"dialog_act": acts}]}}},
        "2.2": {
            "dialogues_001": [{"dialogue_id": "A.json", "turns": turns}],
            "dialog_acts": {"A.json": {"1": {"dialog_act": acts, "span_info": []}}},
        },
    }
    for version, files in versions.items():
        (folder := tmp_path / version).mkdir()
        for name, content in files.items():
            (folder / f"{name}.json").write_text(json.dumps(content))
        (dialog,) = read(multiwoz_folder(folder), task="multiwoz").dialogs
        (exchange,) = dialog.exchanges
        assert exchange.reply == (
            "[value_name] has [value_stars] stars. call [value_phone] for the [value_time] train."
        )
        assert exchange.state == {"hotel": {"people": "2", "area": "dontcare"}}
        assert exchange.acts == [
            Act("hotel", "inform", ["name", "stars"]),
            Act("hotel", "offerbook", []),
        ]
        assert (dialog.id, dialog.goal["hotel"].requests) == ("a", ["phone", "reference"])


@pytest.mark.parametrize(
    "text", ["Yes, it's 2: Mill Road, Ely.", "Yes , it 's 2 : Mill Road , Ely ."]
)
def test_spans_count_tokens_whether_or_not_the_text_is_tokenised(text):
    spans = [["", "Choice", "2", 4, 4], ["", "Addr", "Mill Road , Ely", 6, 9]]
    found = [text[start:end].replace(" ,", ",") for _, _, start, end in located(text, spans)]
    assert found == ["2", "Mill Road, Ely"]


def test_a_record_of_another_shape_is_named(tmp_path):
    (multiwoz_folder(tmp_path) / "data.json").write_text('{"B.json": {"goal": {}}}')
    with pytest.raises(UserError, match=r"data\.json, dialog b: .*'log'"):
        read(tmp_path, task="multiwoz")


@pytest.mark.parametrize("mark", ",;\t")
def test_a_table_of_turns_equals_chat_messages(tmp_path, shop, mark):
    with (tmp_path / "logs.csv").open("w", newline="") as file:
        rows = [["Export"], [], ["Dialog ID", "Speaker", "Text", "Acts", "State"]]
        for record in toy_shop.records():
            for m in record["messages"]:
                state = "; ".join(f"{s.title()}={v.upper()}" for s, v in m.get("state", {}).items())
                rows.append([record["id"], m["role"], m["content"], *m.get("acts", [""]), state])
        csv.writer(file, delimiter=mark).writerows(rows)
    items = [["Our chairs"], [], [name.title() for name in toy_shop.ITEMS[0]]]
    items += [list(item.values()) for item in toy_shop.ITEMS] + [[""] * 4]
    (tmp_path / "Chair.csv").write_text("\r\n".join(map(mark.join, items)), "utf-8-sig")
    found = read(tmp_path / "logs.csv", task="own", db=str(tmp_path / "Chair.csv"))
    assert found == read(**shop)
    assert found.dialogs[0].exchanges[1].reply == "we have the [value_name]"


@pytest.mark.parametrize(
    ("state", "table", "message"),
    [
        ("north", "colour\nred", r"dialogs\.jsonl, line 1: a state must"),
        ({"colour": ["red"]}, "colour\nred", r"line 1: the value of the slot 'colour'"),
        ({"colour": "red"}, "shade\nred", r"chair\.csv has no column for any slot: colour"),
        ({"colour": "red"}, "name,colour\na,red,extra", r"chair\.csv, line 2: it has 3 fields"),
    ],
)
def test_bad_input_is_named(tmp_path, state, table, message):
    messages = [{"role": "user", "content": "a"}, {"role": "bot", "content": "b", "state": state}]
    settings = toy_shop.write(tmp_path, [{"messages": messages}])
    (tmp_path / "chair.csv").write_text(table)
    with pytest.raises(UserError, match=message):
        read(**settings)


def test_contacts_are_masked_in_states_and_ids_too(tmp_path):
    state = {"mail": "Bo@x.org", "phone": 4155550132, "colour": "red"}
    reply = {"role": "bot", "content": "Noted, Bo@x.org", "state": state}
    messages = [{"role": "user", "content": "Call 4155550132"}, reply]
    records = [{"id": f"+4420794609{n}", "messages": messages, "split": "test"} for n in (58, 59)]
    corpus = read(**toy_shop.write(tmp_path, records), mask_contacts=True)
    corpus.store(Location.of(tmp_path))
    assert not re.search("x.org|415|4420", (tmp_path / "task.json").read_text())
    assert len({dialog.id for dialog in corpus.dialogs}) == 2
    (found,) = corpus.dialogs[0].exchanges[0].state.values()
    assert found == {"colour": "red", "mail": "[email]", "phone": "[phone]"}


def test_a_task_reads_speakers_order_notes_and_markup_as_ingest_does(tmp_path):
    file = table(
        tmp_path,
        "chat,created,sender_type,private,weight,text,state",
        "1,13/03/2024 10:04,User,f,1,<p>Which size?</p>,colour=red",
        "1,13/03/2024 10:03,User,f,0,Go away,",
        "1,13/03/2024 10:02,User,t,1,No refund,",
        "1,13/03/2024 10:01,Contact,f,1,A red one,",
    )
    with pytest.raises(UserError, match="--assistant NAME"):
        read(file, task="own")
    (dialog,) = read(file, task="own", assistant=["User"]).dialogs
    assert [exchange.said for exchange in dialog.exchanges] == [("A red one", "Which size?")]


def test_an_entity_is_found_however_its_accents_are_encoded(tmp_path):
    reply = {"role": "bot", "content": "The \u00c9lan", "state": {"colour": "caf\u00e9"}}
    settings = toy_shop.write(tmp_path, [{"messages": [{"role": "user", "content": "a"}, reply]}])
    (tmp_path / "chair.csv").write_text("name,colour\nE\u0301lan,cafe\u0301")
    corpus = read(**settings)
    (exchange,) = corpus.dialogs[0].exchanges
    assert exchange.reply == "the [value_name]" and corpus.domain.matches("chair", exchange.state)


def test_copies_of_a_dialog_are_held_out_together(shop):
    corpus = read(**shop)
    corpus.hold_out()
    train, valid = ({*map(text_key, corpus.part(split))} for split in ("train", "valid"))
    assert train and valid and not train & valid


WORDS = st.lists(st.sampled_from(["red", "people", "area", "we", "have"]), min_size=1, max_size=3)
STATES = st.dictionaries(
    st.sampled_from(["hotel", "taxi"]),
    st.dictionaries(st.sampled_from(["area", "people"]), WORDS.map(" ".join), min_size=1),
)
REPLIES = st.lists(st.sampled_from(["[value_name]", "we", "have", "17:15", "it's", "no."]))


@pytest.fixture(scope="module", params=["google-bert/bert-base-uncased", "distilbert/distilgpt2"])
def codec(request):
    domain = Domain("own", {name: ["area", "people"] for name in ("hotel", "taxi")})
    example = Exchange("", "[value_name]", acts=[Act("hotel", "inform", ["area"])])
    domain.markers = markers(domain, [TaskDialog("", [example])])
    tokenizer = load_tokenizer(request.param)
    tokenizer.add_special_tokens(domain.markers)
    return Codec(domain, tokenizer)


@given(STATES, REPLIES.map(" ".join).map(tidy))
def test_spans_are_read_back_as_they_were_written(codec, state, reply):
    acts = [Act("hotel", "inform", ["area"])]
    spans = codec.split(codec.join(codec.encode(Exchange("", reply, state, acts), "")))
    assert codec.read_state(tuple(spans.state)) == state
    assert (codec.read_acts(spans.acts), codec.read_reply(spans.reply)) == (acts, reply)


def test_no_text_spells_a_marker(codec):
    assert not set(codec.text(" ".join(codec.domain.markers))) & set(codec.ids.values())
