import pytest

from actwise.corpus.acts import Taxonomy
from actwise.errors import UserError
from actwise.shards.ingest import ingest
from tests.corpus.helpers import chat, options, read, save, table


def labelled(tmp_path, *acts):
    return save(tmp_path / "a.jsonl", [chat("a", "b"), chat("c", "d", acts=list(acts))])


def test_every_built_in_mapping_leads_into_the_taxonomy():
    taxonomy = Taxonomy.load()
    targets = {
        act for names in taxonomy.corpora.values() for acts in names.values() for act in acts
    }
    assert len(taxonomy.acts) == 20
    assert targets == set(taxonomy.acts)


def test_an_unknown_act_is_an_error_even_where_errors_are_allowed(tmp_path):
    with pytest.raises(UserError, match=r"line 2: unknown act 'reqest'.*'request'.*thank_you"):
        read(labelled(tmp_path, "reqest"), allow_errors=5)


def test_a_built_in_mapping_by_name(tmp_path):
    file = labelled(tmp_path, "canthelp.exception", "null", "Expl-Conf")
    assert read(file, acts="dstc").dialogs[1][1] == "0> d [expl_confirm notify_failure]"


def test_a_mapping_of_ones_own(tmp_path):
    acts = save(
        tmp_path / "acts.yaml", "mapping:\n  no: negate\n  ask_*: [request, select]\n  misc:\n"
    )
    result = read(labelled(tmp_path, "No", "ask_day", "misc"), acts=str(acts))
    assert result.dialogs[1][1] == "0> d [request select negate]"
    assert read(labelled(tmp_path, "misc"), acts=str(acts)).dialogs[1][1] == "0> d"


def test_a_taxonomy_of_ones_own(tmp_path):
    acts = str(save(tmp_path / "acts.yaml", "acts: [Upsell, other]"))
    assert read(labelled(tmp_path, "other"), acts=acts).report["acts"] == {"Upsell": 0, "other": 1}
    with pytest.raises(UserError, match="The known acts are Upsell, other"):
        read(labelled(tmp_path, "inform"), acts=acts)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("mapping: {a: b}", "maps to 'b'"), ("acts: [a, A]", "must differ"), ("act: [a]", "`act`")],
)
def test_a_wrong_acts_file(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        Taxonomy.load(str(save(tmp_path / "acts.yaml", text)))


def with_acts(tmp_path, *names):
    records = [chat(f"q{number}", "a", acts=[name]) for number, name in enumerate(names)]
    return save(tmp_path / "a.jsonl", records)


def test_names_outside_the_twenty_are_the_taxonomy_as_they_are_spelt(tmp_path):
    result = read(with_acts(tmp_path, "Upsell", "upsell", "Upsell", "Other", "Request", "n/a"))
    assert result.report["acts"] == {"Other": 1, "Request": 1, "Upsell": 3}
    assert [dialog[1] for dialog in result.dialogs[3:]] == [
        "0> a [Other]",
        "0> a [Request]",
        "0> a",
    ]
    assert result.report["splits"]["train"]["labeled_replies"] == 5


def test_own_names_join_those_that_a_public_corpus_maps_to(tmp_path):
    save(tmp_path / "dialogues_text.txt", "a __eou__ b __eou__")
    save(tmp_path / "dialogues_act.txt", "1 2")
    with_acts(tmp_path, "Upsell", "Request")
    acts = read(tmp_path).report["acts"]
    assert (len(acts), acts["Upsell"], acts["Request"], acts["inform"]) == (21, 1, 2, 1)


def test_a_rare_slip_from_a_common_name_is_refused_with_both(tmp_path):
    with pytest.raises(UserError, match=r"line 5: the act 'Upsel' \(1 in all\).*'Upsell' \(4\)"):
        read(with_acts(tmp_path, *["Upsell"] * 4, "Upsel"))
    deliberate = [*["step_1", "qy"] * 4, "step_2", "qw"]
    assert len(read(with_acts(tmp_path, *deliberate)).report["acts"]) == 4


def test_a_models_acts_are_kept_in_their_order_and_spelling(tmp_path):
    known, out = ["Zed", "UPSELL", "unused"], tmp_path / "out"
    file = with_acts(tmp_path, "upsell", "zed", "Upsell")
    manifest = ingest([file], out, options(), known_acts=known)
    assert (manifest.acts, list(manifest.report["acts"].values())) == (known, [1, 2, 0])
    with pytest.raises(UserError, match="their acts are not the model's"):
        ingest([file], out, options(), known_acts=known[:2])
    with pytest.raises(UserError, match=r"line 2: unknown act 'zed'.*The known acts are UPSELL"):
        ingest([file], tmp_path / "other", options(), known_acts=known[1:])


@pytest.mark.parametrize("key", ["act", "Acts", "atcs", "dialogActs", "intent"])
def test_acts_under_another_key_are_not_passed_over(tmp_path, key):
    record = chat("a", "b")
    record["messages"][1] |= {key: ["bye"], "labels": "model-labelled", "act_scores": {"bye": 1}}
    file = save(tmp_path / "a.jsonl", [record])
    with pytest.raises(UserError, match=f"line 1: .*--columns.acts '{key}'"):
        read(file)
    assert read(file, columns={"acts": key}).dialogs == [["1: a", "0> b [bye]"]]
    assert read(file, columns={"acts": ""}).dialogs == [["1: a", "0> b"]]


@pytest.mark.parametrize(("column", "acts"), [("speech_act", "x y"), ("behaviour", "hi bye")])
def test_acts_under_another_column_are_not_passed_over(tmp_path, column, acts):
    first, second = acts.split()
    file = table(tmp_path, f"chat,role,text,{column}", f"1,user,a,{first}", f"1,bot,b,{second}")
    with pytest.raises(UserError, match=f"--columns.acts '{column}'"):
        read(file)


def test_acts_with_arguments_and_in_unnamed_columns(tmp_path):
    rows = [
        '1;user;a;"inform(day=mon;who=(me, you))";greeting()',
        "1;agent;b;multiple_choice(x={a#b});",
    ]
    result = read(table(tmp_path, "chat;role;text;Dialog-Acts;", *rows), acts="msr-e2e")
    assert result.dialogs == [["1: a [inform hi]", "0> b [select]"]]


@pytest.mark.parametrize(
    ("dataset", "act", "shown"),
    [
        ("tm1", {"intent": "accept", "domain": "x"}, ""),
        ("tm3", {"intent": "inform", "domain": "x"}, ""),
        ("crosswoz", {"intent": "Recommend", "domain": "餐馆"}, " [offer]"),
        ("crosswoz", {"intent": "General", "domain": "thank"}, " [thank_you]"),
    ],
)
def test_convlabs_taskmaster_has_no_labels_and_its_crosswoz_is_mapped(
    tmp_path, dataset, act, shown
):
    turns = [
        {"speaker": s, "utterance": "a", "dialogue_acts": {"binary": [act]}}
        for s in ("user", "system")
    ]
    file = save(tmp_path / "a.json", [{"dataset": dataset, "data_split": "train", "turns": turns}])
    assert read(file).dialogs[0][1] == f"0> a{shown}"
