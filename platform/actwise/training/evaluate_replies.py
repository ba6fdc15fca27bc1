"""Has a model write replies to held-out dialogs, and scores them."""

import json
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from actwise.batches.layouts import Example
from actwise.batches.sampling import Split
from actwise.corpus.text.orthography import literals_in
from actwise.evaluation import reply_metrics
from actwise.inference.task_model import dialog_model
from actwise.launch.inference import Where, map_over_workers
from actwise.outputs import output_file
from actwise.recipes.base import Recipe, in_batches, with_reply
from actwise.storage import Location
from actwise.training.using import EvaluateConfig

_CANDIDATES = 10


def evaluate_replies(
    config: EvaluateConfig, folder: Location, split: Split, where: Where
) -> dict[str, Any]:
    """The same replies for every model. Inference pairs are no dialogs, and are left out."""
    picks = list(split.everything.scattered(0, min(config.replies, split.everything.size)))
    examples = [e for e in split.read(picks, None) if not e.turns[e.replies[0]].relation]
    if not examples:
        return {}

    def work(model: Recipe, rank: int, ranks: int) -> list[dict[str, Any]]:
        mine, speller = examples[rank::ranks], dialog_model(model)
        written = model.respond(mine, model.decoding.changed(**config.decode.given()))
        return [
            {
                "prompt": model.text(example.turns[at - 1].tokens),
                "reply": speller.spelt(model.text(tokens), speller.context_of(example)),
                "true_reply": model.text(example.turns[at].tokens),
                "persona": [model.text(fact) for fact in example.turns[at].persona],
                "ranked_first": first,
            }
            for example, tokens, first in zip(
                mine, written, _ranked_first(model, examples, rank, ranks)
            )
            for at in example.replies
        ]

    rows = [row for part in map_over_workers(work, folder, where, config.precision) for row in part]
    written, true, personas, firsts = (
        [row[name] for row in rows] for name in ("reply", "true_reply", "persona", "ranked_first")
    )
    metrics = reply_metrics.metrics(written, true) | {"replies": len(rows)}
    are_copied = [
        literal.lower() in row["reply"].lower()
        for row in rows
        for literal in literals_in(row["true_reply"])
        if literal in literals_in(row["prompt"])
    ]
    metrics |= {"copied_values": 100 * statistics.mean(are_copied)} if are_copied else {}
    if len(rows) >= _CANDIDATES:
        metrics[f"recall_1_of_{_CANDIDATES}"] = sum(firsts) / len(rows)
    if config.judge:
        from actwise.evaluation.consistency import c_score

        metrics["c_score"] = c_score(written, personas, config.judge, config.device)
    if config.out:
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        with output_file(Location.of(config.out)) as draft:
            draft.write_text("".join(lines), "utf-8")
    return metrics


def _ranked_first(model: Recipe, examples: Sequence[Example], rank: int, ranks: int) -> list[bool]:
    """Whether each true reply beats those of the following examples that differ from it."""
    true = [example.turns[example.replies[0]].tokens for example in examples]
    rows = [
        (examples[at], [true[(at + n) % len(true)] for n in range(_CANDIDATES)])
        for at in range(rank, len(examples), ranks)
    ]
    scores = in_batches(model.fit, [with_reply(e, tokens) for e, some in rows for tokens in some])
    return [
        all(row[0] > score or np.array_equal(some[0], tokens) for tokens, score in zip(some, row))
        for (_, some), row in zip(rows, np.reshape(scores, (-1, _CANDIDATES)))
    ]
