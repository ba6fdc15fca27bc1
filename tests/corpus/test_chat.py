"""The layouts that chat trainers share, and the text in them that must not be learnt."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corpus.helpers import chat, read, save, table

ALL = ["1: a", "0> b", "1: c", "0> d"]
LAST = ["1: a", "0: b", "1: c", "0> d"]
SAID = chat("a", "b", "c", "d")["messages"]
SHARED = [{"from": ("human", "gpt")[at % 2], "value": text} for at, text in enumerate("abcd")]


@pytest.mark.parametrize(
    ("record", "dialog"),
    [
        ({"conversation": SAID, "model": "m"}, ALL),
        ({"conversations": SAID}, ALL),
        (SAID, ALL),
        ({"instruction": "c", "input": "", "output": "d", "history": [["a", "b"]]}, ALL),
        ({"instruction": "a", "input": "x", "output": "b"}, ["1: a\nx", "0> b"]),
        ({"prompt": "a", "completion": "b"}, ALL[:2]),
        ({"prompt": SAID[:3], "completion": SAID[3:]}, LAST),
        ({"prompt": SAID[:3], "chosen": "d", "rejected": "no"}, LAST),
        ({"prompt": "a", "chosen": SAID, "rejected": SAID[:2]}, ALL),
        ({"question": "a", "chosen": "b", "rejected": "no"}, ALL[:2]),
        ({"chosen": "\n\nHuman: a\n\nAssistant: b", "rejected": "\n\nHuman: a"}, ALL[:2]),
        ({"conversations": SHARED[:3], "chosen": SHARED[3], "rejected": SHARED[1]}, ALL),
        ({"messages": SAID, "chosen": "d", "rejected": "no"}, ALL),
        ({"messages": [m | {"value": 3, "loss": 0.3, "public": "web"} for m in SAID]}, ALL),
        ({"messages": SAID, "label": False}, [*ALL[:3], "0: d"]),
        ({"conversations": [m | {"weight": int(m["value"] == "d")} for m in SHARED]}, LAST),
        (
            {"dialog": ["a b", "c"], "act": [2, 1], "emotion": [0, 0]},
            ["0: a b [request]", "1> c [inform]"],
        ),
        (["a b", "c"], ["0: a b", "1> c"]),
    ],
)
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_trainers_layout_needs_no_flag(tmp_path, name, record, dialog):
    assert read(save(tmp_path / name, [record, record])).dialogs == [dialog]


def test_prompts_and_completions_in_a_csv(tmp_path):
    file = table(tmp_path, "prompt;completion;label", 'a;"b', 'b";True', "c;d;False")
    result = read(file)
    assert (result.dialogs, result.report["dropped"]) == ([["1: a", "0> b\nb"]], {"no_reply": 1})


def test_a_list_of_texts_may_have_an_assistant(tmp_path):
    file = save(tmp_path / "a.jsonl", [{"data": ["a a", "b", "c", "d"]}])
    assert read(file, assistant=["second"]).dialogs == [["1: a a", *ALL[1:]]]


def test_text_with_weight_0_is_not_learnt_with_its_neighbour(tmp_path):
    call = {"role": "assistant", "content": "go away", "weight": 0, "tool_calls": [{}]}
    record = {"messages": [SAID[0], call, {"role": "tool", "content": "{}"}, SAID[1]]}
    assert read(save(tmp_path / "a.jsonl", [record])).dialogs == [["1: a", "0: go away", "0> b"]]


@pytest.mark.parametrize(
    "reply",
    [
        {"content": [{"type": "refusal", "refusal": "b"}]},
        {"content": None, "refusal": "b"},
        {"content": [{"type": "reasoning_text", "text": "hm"}, {"type": "text", "text": "b"}]},
    ],
)
def test_a_refusal_is_said_and_reasoning_is_not(tmp_path, reply):
    record = {"messages": [SAID[0], {"role": "assistant"} | reply]}
    assert read(save(tmp_path / "a.jsonl", [record])).dialogs == [ALL[:2]]


MARKUP = {
    "<think>Be brief.\nYes.</think>\nHello": "Hello",
    "Be brief.</think>Hello": "Hello",
    'One moment <tool_call>{"name": "f"}</tool_call>': "One moment",
    '<div class="x"><p>Hi&nbsp;<b>Bo</b>,</p>\n<p>5 &lt; 6</p></div>': "Hi Bo,\n5 < 6",
    "<style>p {color: red}</style>One<br/>two": "One\ntwo",
    '<p>See <a href="https://x.org/?a=1&copy=2">this</a></p>': "See this (https://x.org/?a=1&copy=2)",
    '<a href="https://x.org">https://x.org</a>': "https://x.org",
    "<p>Mail <bo@x.org> your <order id></p>": "Mail <bo@x.org> your <order id>",
    "Q&amp;A": "Q&A",
}
NOT_MARKUP = ["Use a <div> if a < b & b > c <3", "Write `<b>x</b> &amp;`", "What is <think> for?"]


def test_markup_is_removed_and_text_that_resembles_it_stays(tmp_path):
    file = save(tmp_path / "a.jsonl", [chat("a", text) for text in [*MARKUP, *NOT_MARKUP]])
    result = read(file, deduplicate=False)
    assert [dialog[1][3:] for dialog in result.dialogs] == [*MARKUP.values(), *NOT_MARKUP]
    assert result.report["messages"]["markup_removed"] == len(MARKUP)
    assert [d[1][3:] for d in read(file, keep_markup=True).dialogs] == [*MARKUP, *NOT_MARKUP]


def test_a_deleted_message_is_no_speech(tmp_path):
    result = read(save(tmp_path / "a.jsonl", [chat("a", "(deleted)", "c", "d")]))
    assert (result.dialogs, result.report["messages"]["deleted"]) == ([["1: a c", "0> d"]], 1)


@given(st.lists(st.tuples(st.sampled_from(["user", "assistant", "system"]), st.text("ab <&"))))
def test_an_unread_key_changes_no_dialog(tmp_path_factory, more):
    """With such a key a record takes the general reader, and without it the quick one."""
    said = [*SAID, *({"role": role, "content": text, "acts": "hi, bye"} for role, text in more)]
    records = [{"messages": said}, {"messages": [m | {"name": "x"} for m in said]}]
    result = read(save(tmp_path_factory.getbasetemp() / "a.jsonl", records), deduplicate=False)
    assert result.dialogs[0] == result.dialogs[1]
    assert result.report["reading"][0]["unread"] == ["name"]
