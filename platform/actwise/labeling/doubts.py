"""Finds the labels of people that a tagger, without having seen them, is surest are wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from actwise.corpus.block import INDEX_BITS
from actwise.corpus.recognition import Input
from actwise.corpus.tables.header import SHEET_BITS
from actwise.tagging.tagger import chosen_acts
from actwise.tagging.utterances import Floats

_LISTED, _LEAST_CONFIDENCE = 20, 0.8


def doubtful_labels(
    messages: pa.RecordBatch,
    probabilities: Floats,
    labels: Floats,
    acts: Sequence[str],
    inputs: Sequence[Input],
) -> list[dict[str, Any]]:
    """Only an act that the tagger is sure of counts, since it often misses rare ones."""
    confidence = np.where(labels > 0, 0, probabilities).max(1) * labels.any(1)
    rows = np.argsort(-confidence, kind="stable")[:_LISTED]
    rows = rows[confidence[rows] >= _LEAST_CONFIDENCE]
    by_name, tags = {input.file.name: input for input in inputs}, chosen_acts(probabilities)
    return [
        {
            "place": _place(by_name[message["file"]], message["address"]),
            "text": message["text"],
            "acts": [acts[act] for act in np.flatnonzero(labels[row]).tolist()],
            "suggested": [acts[act] for act in np.flatnonzero(tags[row]).tolist()],
            "confidence": round(float(confidence[row]), 3),
        }
        for row, message in zip(rows, messages.take(rows).to_pylist())
    ]


def _place(input: Input, address: int) -> str:
    record, index = divmod(address, 1 << INDEX_BITS)
    if input.layout == "xlsx":
        sheet, row = divmod(record, 1 << SHEET_BITS)
        return f"{input.file.name}, table {sheet}, row {row}"
    unit = {"document": "record", "parquet": "row"}.get(input.layout, "line")
    message = f", message {index + 1}" if input.format or input.messages_path else ""
    return f"{input.file.name}, {unit} {record}{message}"
