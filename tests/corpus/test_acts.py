import pytest

from actwise.corpus.acts import Taxonomy
from actwise.errors import UserError
from tests.corpus.helpers import chat, read, save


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
