"""Tokenises a column of text by looking words up, where that gives the tokenizer's own ids."""

from __future__ import annotations

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from actwise.corpus.block import Array, offsets
from actwise.shards.coverage import unknown_token_id
from actwise.shards.format import schema

_REMEMBERED_BYTES = 2**24
_TEXTS_PER_CALL = 2**12  # The library's results are large objects.
_BYTES_PER_CALL = 2**19
# Bytes that cannot start a white space character in UTF-8.
_STARTS_A_WORD = np.arange(256) > ord(" ")
_STARTS_A_WORD[[0xC2, 0xE1, 0xE2, 0xE3]] = False


class Encoder:
    """Text is cut before each space that a word follows, and each distinct word is tokenised once.

    BERT's and GPT-2's pre-tokenizers always split there, and no token spans a split. Any other
    tokenizer is given whole texts.
    """

    _words: pa.StringArray
    _ids: pa.ListArray

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.schema = schema(tokenizer.get_vocab_size(), notes=True)
        self._ids_type = self.schema.field("turns").type.value_type.field("tokens").type
        self.unknown_id = unknown_token_id(tokenizer)
        self.by_word = _splits_at_spaces(tokenizer)
        self._forget()

    def encode(self, texts: pa.StringArray) -> pa.ListArray:
        if not self.by_word or not len(texts):
            return self._tokenise(texts)
        words, first_words = _words(texts)
        encoded = pc.dictionary_encode(words)
        rows = self._rows_of(encoded.dictionary)
        ids = self._ids.take(rows).take(encoded.indices)
        return pa.ListArray.from_arrays(ids.offsets.to_numpy()[first_words], ids.values)

    def _rows_of(self, words: pa.StringArray) -> Array:
        if self._words.nbytes > _REMEMBERED_BYTES:
            self._forget()
        # Probing with the known words builds the hash table of the smaller side.
        position = pc.index_in(self._words, words).fill_null(len(words)).to_numpy()
        rows = np.full(len(words) + 1, -1)
        rows[position] = np.arange(len(position))
        new = np.flatnonzero(rows[:-1] < 0)
        rows[new] = len(self._words) + np.arange(len(new))
        new_words = words.take(new)
        self._ids = pa.concat_arrays([self._ids, self._tokenise(new_words)])
        self._words = pa.concat_arrays([self._words, new_words])
        return rows[:-1]

    def _tokenise(self, texts: pa.StringArray) -> pa.ListArray:
        ids: list[list[int]] = []
        ends = np.cumsum(pc.binary_length(texts).to_numpy())
        calls = ends // _BYTES_PER_CALL + np.arange(len(texts)) // _TEXTS_PER_CALL
        firsts = np.flatnonzero(np.diff(calls, prepend=-1)).tolist()
        for start, end in itertools.pairwise([*firsts, len(texts)]):
            some = texts[start:end].to_pylist()
            ids += [e.ids for e in self.tokenizer.encode_batch_fast(some, add_special_tokens=False)]
        flat = np.fromiter(itertools.chain.from_iterable(ids), np.uint32)
        starts = offsets(np.fromiter(map(len, ids), np.int64))
        return pa.ListArray.from_arrays(starts, pa.array(flat, self._ids_type.value_type))

    def _forget(self) -> None:
        self._words, self._ids = pa.array([], pa.string()), pa.array([], self._ids_type)


def _words(texts: pa.StringArray) -> tuple[pa.StringArray, Array]:
    """The words, as new offsets into the same bytes, and the index of each text's first word."""
    _, offset_buffer, data = texts.buffers()
    edges = np.frombuffer(offset_buffer, np.int32)[texts.offset :][: len(texts) + 1]
    content = np.frombuffer(data, np.uint8)[: edges[-1]]
    is_cut = np.empty(len(content) + 1, bool)
    np.equal(content, ord(" "), out=is_cut[:-1])
    is_cut[: edges[0]] = False
    is_cut[edges[edges > 0] - 1] = False  # What follows a text's last space is another text.
    is_cut[edges] = True
    cuts = np.flatnonzero(is_cut).astype(np.int32)
    if len(doubtful := cuts[:-1][~_STARTS_A_WORD.take(content.take(cuts[:-1] + 1, mode="clip"))]):
        is_cut[doubtful] = False
        is_cut[edges] = True
        cuts = cuts[is_cut[cuts]]
    words = pa.StringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), data)
    return words, np.searchsorted(cuts, edges)


def _splits_at_spaces(tokenizer: Tokenizer) -> bool:
    spec = json.loads(tokenizer.to_str())
    if spec["model"].get("dropout") or not all(token["special"] for token in spec["added_tokens"]):
        return False
    normalizer, splitter = spec["normalizer"] or {}, spec["pre_tokenizer"] or {}
    if splitter.get("type") == "ByteLevel":
        return not normalizer and bool(splitter["use_regex"])
    is_bert = splitter.get("type") == "BertPreTokenizer"
    return is_bert and normalizer.get("type") in (None, "BertNormalizer")
