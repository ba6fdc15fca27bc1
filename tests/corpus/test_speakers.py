"""Who is learnt, and what is not speech."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actwise.errors import UserError
from tests.corpus.helpers import chat, read, save, table

ANSWERED = [["1: a", "0> b"]]


def said(tmp_path, *dialogs, header="chat,role,text"):
    """A table with a dialog for each string of names. The texts are a, b, c..."""
    rows = [
        f"{number},{name},{text}"
        for number, names in enumerate(dialogs)
        for name, text in zip(names.split(), "abcdefgh"[number:])
    ]
    return table(tmp_path, header, *rows)


@pytest.mark.parametrize("flags", [{"assistant": ["User"]}, {"user": ["contact"]}])
def test_a_help_desk_whose_agents_are_users(tmp_path, flags):
    file = said(tmp_path, "Contact User")
    with pytest.raises(UserError, match=r"line 2: the speakers are 'Contact', 'User'.*--assistant"):
        read(file)
    assert read(file, **flags).dialogs == ANSWERED


def test_users_who_only_ever_answer_may_be_agents(tmp_path):
    file = said(tmp_path, "Kunde User", "Kunde User")
    with pytest.raises(UserError, match=r"opened not by 'user' but by 'Kunde'.*--assistant user"):
        read(file)
    assert read(file, assistant=["user"]).dialogs[:1] == ANSWERED


@pytest.mark.parametrize("flags", [{"assistant": ["ann"]}, {"user": ["customer"]}])
def test_a_human_agent_after_a_bot(tmp_path, flags):
    file = said(tmp_path, "customer bot customer Ann")
    with pytest.raises(UserError, match=r"'customer', 'bot', 'Ann'.*--assistant NAME.*--user NAME"):
        read(file)
    assert read(file, **flags).dialogs == [["1: a", "0> b", "1: c", "0> d"]]


def test_a_bot_and_two_names_is_a_doubt_and_a_bot_and_an_admin_is_one_turn(tmp_path):
    with pytest.raises(UserError, match="--assistant NAME"):
        read(said(tmp_path, "Bo bot Bo Ann"))
    assert read(said(tmp_path, "user bot admin")).dialogs == [["1: a", "0> b c"]]


@given(
    st.sampled_from(["agent", "AGENT", "ａｇｅｎｔ", "Agent\u200b"]),
    st.sampled_from(["", ".", ":"]),
)
def test_one_rows_spelling_of_a_role_changes_nothing(tmp_path_factory, name, mark):
    file = said(tmp_path_factory.getbasetemp(), f"customer agent customer {name}{mark}")
    assert read(file).dialogs == [["1: a", "0> b", "1: c", "0> d"]]


def test_a_name_is_one_person_however_its_accents_are_encoded(tmp_path):
    file = said(tmp_path, "Zo\u00e9 agent Zoe\u0301")
    assert read(file).dialogs == [["1: a", "0> b", "1: c"]]


@pytest.mark.parametrize("names", ["author_id,author_type", "speaker,role", "sender,direction"])
def test_a_column_of_roles_comes_before_one_of_ids(tmp_path, names):
    roles = ("inbound", "outbound") if "direction" in names else ("customer", "agent")
    file = table(tmp_path, f"chat,{names},text", f"1,55,{roles[0]},a", f"1,7,{roles[1]},b")
    assert read(file).dialogs == ANSWERED


def test_roles_in_a_column_with_no_usual_name_are_asked_for(tmp_path):
    file = table(tmp_path, "chat,author,side,text", "1,Bo,customer,a", "1,Ann,agent,b")
    with pytest.raises(UserError, match=r"'side' seems to.*--columns.speaker"):
        read(file)
    assert read(file, columns={"speaker": "side"}).dialogs == ANSWERED


def test_ids_alone_do_not_make_peers(tmp_path):
    file = said(tmp_path, "55 7", "56 8", header="chat,user_id,text")
    for flags in ({}, {"assistant": ["7"]}):
        with pytest.raises(UserError, match=r"--assistant NAME.*--no-peers.*--peers"):
            read(file, **flags)
    result = read(file, assistant=["7"], peers=False)
    assert (result.dialogs, result.report["dropped"]) == (ANSWERED, {"no_reply": 1})
    assert read(file, peers=True).dialogs[0] == ["0: a", "1> b"]


def test_a_table_with_an_assistant_has_no_peers_unasked(tmp_path):
    with pytest.raises(UserError, match="line 4: the speakers are 'Bo', 'Ann'"):
        read(said(tmp_path, "Bo bot", "Bo Ann"))


def test_the_same_two_names_in_every_dialog_are_roles(tmp_path):
    with pytest.raises(UserError, match=r"'Kunde', 'Berater'.*--assistant NAME"):
        read(said(tmp_path, *["Kunde Berater"] * 3))
    assert read(said(tmp_path, *["speaker_1 speaker_2"] * 3)).dialogs[0] == ["0: a", "1> b"]


def test_a_flag_for_one_source_leaves_another_sources_peers(tmp_path):
    peers = save(tmp_path / "b.txt", "c __eou__ d __eou__")
    assert read(said(tmp_path, "55 7"), peers, assistant=["7"]).dialogs == [
        *ANSWERED,
        ["0: c", "1> d"],
    ]


def test_a_tool_under_an_unknown_role_is_never_learnt(tmp_path):
    def record(role):
        return {
            "messages": [{"role": r, "content": t} for r, t in zip(("user", role, "gpt"), "axb")]
        }

    assert read(save(tmp_path / "a.jsonl", [record("search_results")])).dialogs == ANSWERED
    file = save(tmp_path / "a.jsonl", [record("crm")])
    with pytest.raises(UserError, match="--where 'COLUMN!=NAME'"):
        read(file)
    assert read(file, where=["role!=crm"]).dialogs == ANSWERED


@pytest.mark.parametrize(
    ("column", "public", "private"),
    [
        ("private", "f", "t"),
        ("is_internal", "", "1"),
        ("Public", "TRUE", "FALSE"),
        ("visibility", "public", "internal"),
        ("part_type", "comment", "note"),
    ],
)
def test_private_notes_are_not_learnt(tmp_path, column, public, private):
    rows = [f"1,user,a,{public}", f"1,agent,no refund,{private}", f"1,agent,b,{public}"]
    result = read(table(tmp_path, f"chat,role,text,{column}", *rows))
    assert (result.dialogs, result.report["messages"]["private"]) == (ANSWERED, 1)


def test_a_private_column_must_say_yes_or_no(tmp_path):
    file = table(tmp_path, "chat,role,text,private", "1,user,a,clinic", "1,agent,b,clinic")
    with pytest.raises(UserError, match=r"line 2: 'private' does not say.*--columns.private ''"):
        read(file)
    assert read(file, columns={"private": ""}).dialogs == ANSWERED


def test_a_private_note_in_json_is_found_however_far_down(tmp_path):
    rows = [{"chat": 1, "role": "user", "text": ""}] * 5000 + [
        {"chat": 1, "role": "user", "text": "a"},
        {"chat": 1, "role": "agent", "text": "no refund", "private": True},
        {"chat": 1, "role": "agent", "text": "b"},
    ]
    assert read(save(tmp_path / "a.jsonl", rows)).dialogs == ANSWERED
    record = chat("a", "b", "c", "no refund")
    record["messages"][-1]["private"] = True
    assert read(save(tmp_path / "b.jsonl", [record])).dialogs == [["1: a", "0> b", "1: c"]]


def test_an_activity_row_has_no_sender(tmp_path):
    rows = ["1,0,user,a", "1,2,,Marked as resolved", "1,1,agent,b"]
    assert read(table(tmp_path, "chat,message_type,role,text", *rows)).dialogs == ANSWERED


def test_deleted_authors_are_different_people_and_a_bot_among_accounts_is_one_of_them(tmp_path):
    authors = ["[deleted]", "[deleted]", "bot", *(f"u{n}" for n in range(12))]
    rows = [f"{n},{n - 1},{author},t{n}" for n, author in enumerate(authors)]
    (dialog,) = read(table(tmp_path, "id,parent,author,text", *rows)).dialogs
    assert dialog == ["0: t0", *(f"{n}> t{n}" for n in range(1, 15))]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"user": ["Cy"]}, "--user Cy has no effect.*Ann"),
        ({"assistant": ["Ann", "Cy"]}, "--assistant Cy has no effect"),
        ({"delimiter": ";"}, "--delimiter has no effect"),
        ({"where": ["lang=en"]}, "--where lang=en has no effect"),
        ({"columns": {"text": "body"}}, "--columns.text body has no effect"),
        ({"columns": {"acts": "tag"}}, "--columns.acts tag has no effect"),
        ({"day_first": True}, "--day_first has no effect"),
        ({"user": ["ann"], "assistant": ["Ann"]}, "both as --assistant and as --user"),
    ],
)
def test_a_flag_that_would_do_nothing_is_refused(tmp_path, flags, message):
    record = chat("a", "b")
    record["messages"][1]["role"] = "Ann"
    with pytest.raises(UserError, match=message):
        read(save(tmp_path / "a.jsonl", [record]), **flags)
