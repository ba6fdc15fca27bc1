import string

import numpy as np
import pyarrow as pa
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from actwise.corpus.turns import Turns
from actwise.shards.pipeline.keys import dialog_keys

TEXTS = st.text(string.whitespace + "aZÉ\x08\x0e\xa0", max_size=6)


@given(st.lists(st.lists(TEXTS, max_size=3), max_size=4), st.sampled_from([1, 100]))
def test_keys_hash_the_text_with_and_without_case_and_spacing(dialogs, copies):
    dialogs *= copies
    text = pa.array([turn for turns in dialogs for turn in turns], pa.string())
    loose, exact = dialog_keys(Turns(np.array(list(map(len, dialogs))), None, text, *[None] * 3))
    transcripts = ["\x1f".join(turns).encode() for turns in dialogs]
    assert exact.tolist() == [xxhash.xxh3_64_intdigest(whole) for whole in transcripts]
    squashed = (b"".join(whole.lower().split()) for whole in transcripts)
    assert loose.tolist() == list(map(xxhash.xxh3_64_intdigest, squashed))
