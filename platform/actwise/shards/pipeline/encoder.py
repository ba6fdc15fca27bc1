"""Tokenises a column of text by looking words up, where that gives the tokenizer's own ids."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from actwise.corpus.block import Array, bytes_of, offsets
from actwise.shards.coverage import unknown_token_id
from actwise.shards.format import OPTIONAL_COLUMNS, schema

_REMEMBERED_BYTES = 2**24
_TEXTS_PER_CALL = 2**12  # The library's results are large objects.
_BYTES_PER_CALL = 2**19
_TEXTS_PER_SCAN = 2**12  # So many stay in the CPU's cache over the passes that find their words.


class Encoder:
    """Text is cut before each space that a word follows, and each distinct word is tokenised once.

    BERT's and GPT-2's pre-tokenizers always split there, and no token spans a split. Any other
    tokenizer is given whole texts.
    """

    _words: pa.StringArray
    _ids: pa.ListArray

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.schema = schema(tokenizer.get_vocab_size(), OPTIONAL_COLUMNS)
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
    content, edges = bytes_of(texts)
    starts = [
        _word_starts(content, edges[first : first + _TEXTS_PER_SCAN + 1])
        for first in range(0, len(texts), _TEXTS_PER_SCAN)
    ]
    cuts = np.concatenate([*starts, edges[-1:]])
    words = pa.StringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), pa.py_buffer(content))
    return words, np.searchsorted(cuts, edges)


def _word_starts(content: Array, edges: Array) -> Array:
    """The offsets of each text's start, and of each space in it that a word follows."""
    content, local_edges = content[edges[0] : edges[-1]], edges - edges[0]
    following = content[1:]
    # In UTF-8, white space beyond ASCII starts with one of the bytes C2, E1, E2 and E3.
    starts_word = (following > ord(" ")) & (following != 0xC2)
    starts_word &= (following < 0xE1) | (following > 0xE3)
    is_cut = np.zeros(len(content) + 1, bool)
    is_cut[: len(following)] = (content[:-1] == ord(" ")) & starts_word
    is_cut[local_edges[local_edges > 0] - 1] = False  # A text's last space precedes another text.
    is_cut[local_edges] = True
    starts: Array = np.flatnonzero(is_cut[:-1]).astype(np.int32) + edges[0]
    return starts


def _splits_at_spaces(tokenizer: Tokenizer) -> bool:
    spec = json.loads(tokenizer.to_str())
    if spec["model"].get("dropout") or not all(token["special"] for token in spec["added_tokens"]):
        return False
    normalizer, splitter = spec["normalizer"] or {}, spec["pre_tokenizer"] or {}
    if splitter.get("type") == "ByteLevel":
        return not normalizer and bool(splitter["use_regex"])
    is_bert = splitter.get("type") == "BertPreTokenizer"
    return is_bert and normalizer.get("type") in (None, "BertNormalizer")
