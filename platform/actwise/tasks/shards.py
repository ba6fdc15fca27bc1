"""A task's dialogs as shards, so that the trainer reads them as it reads any others."""

import itertools
from typing import Any

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer

from actwise.corpus.acts import Taxonomy
from actwise.corpus.text.orthography import Orthography
from actwise.shards import format
from actwise.shards.format import SPLITS, Manifest, ShardFile
from actwise.shards.tokenizer import fingerprint, parse_tokenizer
from actwise.shards.turn import ASSISTANT, USER, Turn
from actwise.storage import Location
from actwise.tasks.corpus import TaskCorpus, text_key
from actwise.tasks.dialogs import TaskDialog, active_domains
from actwise.tasks.spans import Codec, markers

_SAMPLED_DIALOGS = 3000
HAS_STATE = "(state)"
"""An act after the taxonomy's, which marks every turn whose state is labelled."""


def write(
    corpus: TaskCorpus, base: Tokenizer, taxonomy: Taxonomy, out: Location, report: dict[str, Any]
) -> None:
    """A training dialog that is also held out is left out. `report` goes in the manifest."""
    domain = corpus.domain
    domain.markers = markers(domain, (d for d in corpus.dialogs if d.split == "train"))
    tokenizer = parse_tokenizer(base.to_str())
    tokenizer.add_special_tokens(domain.markers)
    codec, keys = Codec(domain, tokenizer), [text_key(dialog) for dialog in corpus.dialogs]
    held_out = {key for key, dialog in zip(keys, corpus.dialogs) if dialog.split != "train"}
    rows = [
        _row(dialog, codec, taxonomy) | {"key": key}
        for key, dialog in zip(keys, corpus.dialogs)
        if (
            key not in held_out
            if dialog.split == "train"
            else dialog.is_labeled and not dialog.is_model_labeled
        )
    ]
    (out / format.MANIFEST).remove()
    dialogs = pa.RecordBatch.from_pylist(rows, format.schema(tokenizer.get_vocab_size()))
    files, acts = [ShardFile.write(dialogs, out / "task.arrow")], [*taxonomy.acts, HAS_STATE]
    said = (
        [turn for exchange in dialog.exchanges for turn in zip((False, True), exchange.said)]
        for dialog in corpus.dialogs
        if dialog.split == "train"
    )
    report = report | {
        "orthography": vars(Orthography.learn(itertools.islice(said, _SAMPLED_DIALOGS)))
    }
    manifest = Manifest(f"{domain.task} task", fingerprint(tokenizer), acts, files, report)
    (out / format.TOKENIZER).write(tokenizer.to_str().encode())
    corpus.store(out)
    manifest.write(out)


def _row(dialog: TaskDialog, codec: Codec, taxonomy: Taxonomy) -> dict[str, Any]:
    turns = []
    domains = active_domains([exchange.state or {} for exchange in dialog.exchanges])
    for exchange, active in zip(dialog.exchanges, domains):
        # The act head learns only the acts that the taxonomy knows. The act span has them all.
        known = (taxonomy.indices(name, codec.domain.task) or [] for name in exchange.labels)
        acts = [*sorted({act for some in known for act in some}), len(taxonomy.acts)]
        system = codec.join(codec.encode(exchange, active))
        turns += [
            Turn(np.array(codec.text(exchange.user) or [codec.end_acts]), USER),
            Turn(np.array(system), ASSISTANT, True, acts if dialog.is_labeled else []),
        ]
    return {
        "split": SPLITS.index(dialog.split),
        "replies": len(dialog.exchanges),
        "labeled_replies": len(dialog.exchanges) * dialog.is_labeled,
        "turns": [turn._asdict() for turn in turns],
    }
