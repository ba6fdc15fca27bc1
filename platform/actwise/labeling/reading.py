"""Reads the sources into parts, and draws samples of their dialogs that fit in memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from actwise.corpus import limits
from actwise.corpus.acts import Label, Taxonomy
from actwise.corpus.block import flags
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.recognition import Input
from actwise.labeling.parts import Encode, Part
from actwise.shards.pipeline import planning
from actwise.shards.pipeline.jobs import Runner
from actwise.storage import Location

JOB_BYTES = 4 * limits.MIB
_MOST_LABELED = 50_000
"""Messages of labelled dialogs that a tagger learns from."""


def read_parts(
    inputs: Sequence[Input],
    options: ReadOptions,
    tokenizer: Location,
    runner: Runner,
    log: ReadLog,
    what: str = "",
) -> list[Part]:
    """`what` tells this reading's stages from another's."""
    partitions = planning.plan(inputs, options, runner, f"Cutting{what}", log, JOB_BYTES)
    stage, parts = f"Reading{what}", []
    jobs = [Encode(some, options, tokenizer) for some in partitions]
    for number, result in enumerate(runner.run(stage, jobs)):
        log.merge_json(result["log"])
        for name, counts in result["parts"].items():
            labels = [Label(*label) for label in counts.pop("labels")]
            parts.append(Part(runner.folder(stage, number) / name, labels, counts))
    return parts


def total(parts: Sequence[Part], count: str) -> int:
    return sum(part.counts[count] for part in parts)


def spelt_as_in_files(taxonomy: Taxonomy, labels: Sequence[Label]) -> list[str]:
    """The acts, each in the letter case that people's labels most often have."""
    counts = Counter[str]()
    for label in (label for label in labels if label.corpus is None):
        counts[label.name.strip()] += label.occurrences
    spellings = {name.lower(): name for name, _ in reversed(counts.most_common())}
    return [spellings.get(act.lower(), act) for act in taxonomy.acts]


@dataclass(frozen=True)
class Dialogs:
    parts: Sequence[Part]
    taxonomy: Taxonomy

    def sample(self, unlabeled: int) -> pa.RecordBatch:
        """The labelled dialogs, and others with about `unlabeled` messages in all.

        Dialogs are drawn by their hashes, so the sample does not depend on how files were cut.
        """
        in_labeled = total(self.parts, "in_labeled_dialogs")
        in_others = total(self.parts, "messages") - in_labeled
        shares = _MOST_LABELED / max(in_labeled, 1), unlabeled / max(in_others, 1)
        samples, dialogs = [], 0
        for part in self.parts:
            messages = part.read(list(map(self.taxonomy.meaning, part.labels)))
            draws = messages["dialog_key"].to_numpy() / 2.0**64
            sample = messages.filter(
                draws < np.where(flags(messages["in_labeled_dialog"]), *shares)
            )
            numbers = sample["dialog"].to_numpy() + dialogs
            dialogs = numbers.max(initial=dialogs) + 1
            columns = dict(zip(sample.schema.names, sample.columns))
            plain = {name: columns[name].cast(pa.string()) for name in ("file", "dialog_id")}
            samples.append(pa.record_batch(columns | plain | {"dialog": numbers}))
        return pa.concat_batches(samples)
