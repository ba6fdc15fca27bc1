import functools

import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import pre_tokenizers

from actwise.errors import UserError
from actwise.shards.pipeline import encoder
from actwise.shards.pipeline.encoder import Encoder
from actwise.shards.tokenizer import fingerprint, load_tokenizer

BERT, GPT2 = "google-bert/bert-base-uncased", "distilbert/distilgpt2"
TINY = "google/bert_uncased_L-2_H-128_A-2"
FRAGMENTS = [
    *" \t\n\r\x0b\x1c\x00\x85\xa0\u1680\u2003\u2028\u3000\u200b\u0301\ufffd",
    *["  ", " ", " ", "the", "Café", "naïve", "ΟΔΟΣ", "İ", "你好", "да", "😀", "👩‍👧", "'s", "n't"],
    *["[SEP]", "<|endoftext|>", "##ing", "12.50", "…", "x" * 101],
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=12).map("".join)


@functools.cache
def both(name):
    from transformers import AutoTokenizer

    return Encoder(load_tokenizer(name)), AutoTokenizer.from_pretrained(name)


@pytest.mark.parametrize("name", [BERT, TINY, GPT2, "google-bert/bert-base-cased"])
@settings(max_examples=300)
@given(st.lists(TEXTS, min_size=1, max_size=6))
@example(["a  ", "b", "", " ", "a \u2003 b", "a \n b"])
def test_ids_equal_those_of_transformers(name, texts):
    ours, theirs = both(name)
    expected = theirs(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"]
    assert ours.by_word
    assert ours.encode(pa.array(["left out", *texts])[1:]).to_pylist() == expected


@pytest.mark.parametrize("name", [BERT, GPT2])
def test_a_special_tokens_name_stays_text(name):
    ours, theirs = both(name)
    (ids,) = ours.encode(pa.array(["a [SEP] b <|endoftext|> [PAD]"])).to_pylist()
    assert not set(ids) & set(theirs.all_special_ids)


def test_other_tokenizers_get_whole_texts():
    added, unsplit = load_tokenizer(BERT), load_tokenizer(GPT2)
    added.add_tokens(["new york"])
    unsplit.pre_tokenizer = pre_tokenizers.ByteLevel(use_regex=False)
    for tokenizer in (added, unsplit):
        ours = Encoder(tokenizer)
        expected = tokenizer.encode("in new york", add_special_tokens=False).ids
        assert not ours.by_word
        assert ours.encode(pa.array(["in new york"])).to_pylist() == [expected]


def test_forgetting_words_changes_nothing(monkeypatch):
    ours, texts = Encoder(load_tokenizer(BERT)), pa.array(["one two", "two three"])
    first = ours.encode(texts)
    monkeypatch.setattr(encoder, "_REMEMBERED_BYTES", 0)
    assert ours.encode(texts) == first


def test_fingerprints_follow_the_ids():
    same = (BERT, TINY, "sentence-transformers/all-MiniLM-L6-v2")
    others = (GPT2, "google-bert/bert-base-cased")
    assert len({fingerprint(load_tokenizer(name)) for name in same}) == 1
    assert len({fingerprint(load_tokenizer(name)) for name in (BERT, *others)}) == 3


def test_a_damaged_tokenizer(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(UserError, match="Cannot load the tokenizer"):
        load_tokenizer(tmp_path)
