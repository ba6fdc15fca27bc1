"""The second stage: a part's messages get their labels, which are stored in the input's order."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from actwise.corpus.block import ACT_NAMES, distinct
from actwise.corpus.provenance import likely_acts
from actwise.labeling.models import Labeler, read_tagger
from actwise.labeling.parts import Part, as_utterances, is_labeled
from actwise.storage import Location
from actwise.tagging.scores import act_scores

LABELS = "labels.arrow"
_ROWS_PER_BATCH = 512
"""A table's labels are merged from many files, each with one batch in memory."""


@dataclass(frozen=True)
class Predict:
    """A job. It returns its counts, and which of its batches belong to each input file."""

    part: Part
    tagger: Location | None
    acts: Sequence[str]
    task_model: Labeler | None
    device: str | None = None

    def __call__(self, target: Location) -> dict[str, Any]:
        messages = self.part.read()
        acts: list[list[str] | None] = [None] * len(messages)
        scores: list[bytes | None] = [None] * len(messages)
        states: list[bytes | None] = [None] * len(messages)
        lacks_acts = ~is_labeled(messages)
        if self.tagger and (tagger := read_tagger(self.tagger)):
            probabilities = tagger.probabilities(as_utterances(messages))[lacks_acts]
            rows = np.flatnonzero(lacks_acts).tolist()
            for row, scored in zip(rows, act_scores(probabilities, self.acts)):
                acts[row], scores[row] = likely_acts(scored), msgspec.json.encode(scored)
        if self.task_model:
            from actwise.labeling.states import inferred_states

            inferred = inferred_states(messages, self.task_model, self.device, not self.tagger)
            for row, state, plan in inferred:
                states[row] = msgspec.json.encode(state)
                acts[row] = acts[row] or (plan if plan and lacks_acts[row] else None)
        labels = pa.record_batch(
            {
                "address": messages["address"],
                "acts": pa.array(acts, ACT_NAMES),
                "scores": pa.array(scores, pa.string()),
                "state": pa.array(states, pa.string()),
            }
        )
        return _store(labels, messages, target / LABELS)


def _store(labels: pa.RecordBatch, messages: pa.RecordBatch, file: Location) -> dict[str, Any]:
    names, files = distinct(messages["file"].cast(pa.string()))
    addresses = labels["address"].to_numpy()
    has_acts, has_state = (
        labels[name].is_valid().to_numpy(zero_copy_only=False) for name in ("acts", "state")
    )
    rows = np.flatnonzero(has_acts | has_state)
    rows = rows[np.lexsort([addresses[rows], files[rows]])]
    # The branches of a reply tree share messages.
    rows = rows[
        (np.diff(addresses[rows], prepend=-1) != 0) | (np.diff(files[rows], prepend=-1) != 0)
    ]
    edges = np.searchsorted(files[rows], np.arange(len(names) + 1)).tolist()
    batches: dict[str, list[int]] = {}
    with file.drafted() as draft, pa.ipc.new_file(str(draft), labels.schema) as writer:
        for name, (start, end) in zip(names, itertools.pairwise(edges)):
            for first in range(start, end, _ROWS_PER_BATCH):
                batches.setdefault(name, []).append(writer.stats.num_record_batches)
                writer.write_batch(labels.take(rows[first : min(end, first + _ROWS_PER_BATCH)]))
    counts = {
        "model_labelled": len(np.unique(messages["dialog"].to_numpy()[rows])),
        "tagged_turns": int(has_acts[rows].sum()),
        "states": int(has_state[rows].sum()),
    }
    return {"batches": batches, "counts": counts}
