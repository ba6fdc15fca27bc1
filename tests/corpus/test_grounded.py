import json

import pytest
from tokenizers import Tokenizer

import actwise
from actwise.errors import UserError
from actwise.evaluation import reply_metrics as replies
from actwise.shards.ingest import ingest
from actwise.shards.options import IngestOptions
from actwise.shards.pipeline import planning
from actwise.shards.reading import Shards
from actwise.storage import Location
from tests import jobs
from tests.corpus.helpers import CORPORA, options

CHINESE = "google-bert/bert-base-chinese"


def dialogs(source, out, **options):
    """Each turn as text: (words, is a reply, persona, knowledge, chosen, relation)."""
    ingest([source], out, IngestOptions(valid_share=0, **options))
    shards, tokenizer = Shards([Location.of(out)]), Tokenizer.from_file(f"{out}/tokenizer.json")

    def texts(some):
        return [tokenizer.decode(tokens.tolist()) for tokens in some]

    return [
        [
            (
                *texts([t.tokens]),
                t.is_reply,
                *map(texts, (t.persona, t.knowledge, t.chosen)),
                t.relation,
            )
            for t in shards[number]
        ]
        for number in range(len(shards))
    ]


def write(file, *records):
    file.write_text("\n".join(json.dumps(record, ensure_ascii=False) for record in records))
    return file


def chat(*texts):
    return {
        "messages": [
            {"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)
        ]
    }


def test_notes_hold_from_their_turn_on(tmp_path):
    record = chat("a", "b", "c", "d") | {"persona": ["i sing"], "knowledge": ["one", "two"]}
    record["messages"].insert(0, {"role": "system", "content": "be kind"})
    record["messages"][-1]["knowledge"] = ["three"]
    (found,) = dialogs(write(tmp_path / "x.jsonl", record), tmp_path / "out")
    assert [turn[2:4] for turn in found[1::2]] == [
        (["i sing"], ["one", "two"]),
        (["i sing"], ["three"]),
    ]


def test_convai2_is_the_same_however_the_file_is_cut(tmp_path, monkeypatch):
    text = "".join(
        f"1 your persona: i am {n}\r\n2 partner's persona: no\r\n"
        f"3 hi {n}\tyes\t\ta|yes\r\n4 so\tbye\r\n"
        for n in range(30)
    )
    (source := tmp_path / "train_self_original.txt").write_text(text, newline="")
    whole = dialogs(source, tmp_path / "whole")
    assert [turn[:3] for turn in whole[7][:2]] == [
        ("hi 7", False, ["i am 7"]),
        ("yes", True, ["i am 7"]),
    ]
    monkeypatch.setattr("actwise.corpus.limits.RECORD_BYTES", 200)
    assert dialogs(source, tmp_path / "cut") == whole and len(whole) == 30
    source.write_text(text + "1 your persona: x\n2 no tab\n")
    with pytest.raises(UserError, match=r"line 121: .* no tab"):
        dialogs(source, tmp_path / "bad")


def test_wizard_candidates_do_not_show_which_was_chosen(tmp_path):
    def record(chosen):
        asked = {
            "speaker": "0_Apprentice",
            "text": "hi",
            "retrieved_passages": [{"Dogs": ["z", "a"]}],
        }
        told = {
            "speaker": "1_Wizard",
            "text": "well",
            "retrieved_passages": [],
            "checked_sentence": {"k": chosen},
        }
        return {"chosen_topic": "Cats", "chosen_topic_passage": ["m"], "dialog": [asked, told]}

    first, second = (
        dialogs(write(tmp_path / f"{c}.jsonl", record(c)), tmp_path / c)[0] for c in "zm"
    )
    assert first[0][0] == "cats hi" and first[1][3] == second[1][3] and len(first[1][3]) == 4
    assert (first[1][4], second[1][4]) == (["dogs : z"], ["cats : m"])


def test_inference_pairs_keep_their_order_and_are_for_bob_alone(tmp_path, bert):
    pairs = [
        {"sentence1": "a", "sentence2": f"a {thing}", "gold_label": n}
        for n, thing in zip(("entailment", "neutral", "contradiction"), jobs.THINGS)
    ]
    found = dialogs(write(tmp_path / "nli.jsonl", *pairs), tmp_path / "out")
    assert [(premise[0], hypothesis[5]) for premise, hypothesis in found] == [("a", 1), ("a", -1)]
    ingest([tmp_path / "nli.jsonl"], tmp_path / "toy", IngestOptions(tokenizer=bert))
    settings = {"data": str(tmp_path / "toy"), "backbone": bert}
    for recipe, message in (
        ("galaxy", "only --recipe bob"),
        ("bob", "needs dialogs with `persona`"),
    ):
        with pytest.raises(UserError, match=message):
            jobs.train_here(tmp_path / recipe, settings, {"recipe": recipe})


@pytest.mark.skipif(not CORPORA.exists(), reason="needs ../shared/corpora")
@pytest.mark.parametrize(
    ("source", "count", "kinds"),
    [
        ("personachat/valid_self_original_no_cands.txt.gz", 1000, "persona"),
        ("personachat/fsb", 2000, "persona"),
        ("bob-samples/ConvAI2", 218, "persona entailment contradiction"),
        ("bob-samples/ECDT2019", 120, "persona"),
        ("snli/snli_1.0_dev.jsonl.gz", 10_000, "entailment contradiction"),
        pytest.param("cmu-dog", 4221, "knowledge", marks=pytest.mark.large),
        ("wizard-of-wikipedia/original_examples.json.gz", 5, "knowledge chosen"),
        ("wizard-of-wikipedia/fsb", 1946, "knowledge chosen"),
    ],
)
def test_the_published_files_are_all_accounted_for(tmp_path, monkeypatch, source, count, kinds):
    monkeypatch.setattr(planning, "JOB_BYTES", 2**30)
    report = ingest([CORPORA / source], tmp_path, options()).report
    kept = sum(split["dialogs"] for split in report["splits"].values())
    assert (kept + sum(report["dropped"].values()), list(report["grounding"])) == (
        count,
        kinds.split(),
    )


def test_dialogpts_filters_leave_a_reply_as_context(tmp_path):
    unfit = [
        "see http://a.b for it",
        "it is so so so good",
        "lovely weather",
        "it is [gone]",
        "a " + "long text " * 100,
        "it is Darn good",
    ]
    records = [chat("hi", text, "and?", "that is all") for text in ("it is good", *unfit)]
    found = dialogs(
        write(tmp_path / "x.jsonl", *records), tmp_path / "out", reply_filters=True, block=["darn"]
    )
    assert [(turns[1][1], turns[3][1]) for turns in found] == [(True, True)] + [(False, True)] * 6


def test_bland_replies_are_not_learned(tmp_path):
    records = [
        chat(f"why {n}", "i do not know", "so", f"it is {n} today", "and", "no") for n in range(5)
    ]
    found = dialogs(write(tmp_path / "x.jsonl", *records), tmp_path / "out", bland_above=4)
    assert {tuple(turn[1] for turn in turns[1::2]) for turns in found} == {(False, True, True)}
    assert Shards([Location.of(tmp_path / "out")]).replies.tolist() == [2] * 5


def test_chinese_works_from_ingest_to_a_reply(tmp_path):
    import transformers

    backbone = tmp_path / "bert"
    transformers.AutoTokenizer.from_pretrained(CHINESE).save_pretrained(backbone)
    sizes = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    transformers.BertModel(transformers.BertConfig(vocab_size=21128, **sizes)).save_pretrained(
        backbone
    )
    profiles = [
        {"tag": [""], "loc": "", "gender": ""},
        {"tag": "美食", "loc": "海南", "gender": "female"},
    ]
    records = [
        {"dialog": [[f"你 好 {n}"], ["你好 ， 朋友"]], "uid": [0, 1], "profile": profiles}
        for n in range(20)
    ]
    source = write(tmp_path / "x.jsonl", *records)
    assert dialogs(source, tmp_path / "out", tokenizer=CHINESE)[0][1][2][1] == "地 区 ： 海 南"
    settings = {"data": str(source), "backbone": str(backbone), "steps": 60, "batch": 4, "lr": 0.02}
    jobs.train_here(tmp_path / "run", settings, {"recipe": "plato", "plato.latents": 0})
    assert actwise.load(tmp_path / "run").reply("你好 3")["content"] == "你好，朋友"


def test_the_figures_of_replies():
    found = replies.metrics(["A b c d", "a b x y"], ["a b c d", "a b c e"])
    assert (found["distinct_1"], found["distinct_2"], found["reply_length"]) == (6 / 8, 5 / 6, 4)
    assert found["unigram_f1"] == pytest.approx((1 + 1 / 3) / 2)
    assert found["bleu_2"] == pytest.approx(100 * (6 / 8 * 4 / 6) ** 0.5)
    assert found["nist_4"] == pytest.approx((5 * 2 + 3) / 8 + 1 / 6 + 1 / 4 + 1 / 2)
    assert replies.nist([["a", "b"]], [["a", "b", "c"]], 1) == pytest.approx(1.585 / 2, abs=1e-3)


def test_c_score_counts_entailed_facts_less_contradicted_ones():
    from actwise.evaluation.consistency import c_score

    judge, persona = "cross-encoder/nli-MiniLM2-L6-H768", ["I have a dog."]
    assert [c_score([said], [persona], judge) for said in ("I have a pet.", "I have no dog.")] == [
        1,
        -1,
    ]
