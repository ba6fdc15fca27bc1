"""A task's dialogs and domain: read from its sources, or from a run's folder."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import xxhash

from actwise.corpus.options import CorpusOptions, ReadOptions
from actwise.corpus.text.spelling import squash
from actwise.errors import UserError
from actwise.shards.options import IngestOptions
from actwise.storage import Location
from actwise.tasks import files
from actwise.tasks.base import TaskFiles, task_of
from actwise.tasks.dialogs import TaskDialog
from actwise.tasks.domain import Domain
from actwise.tasks.options import TaskOptions

RECORD, FORMAT_VERSION = "task.json", 1
_FILTERS = CorpusOptions.model_fields.keys() - ReadOptions.model_fields.keys()
_FOR_PRETRAINING = ("exclude", "bland_above", *sorted(_FILTERS))


@dataclass
class TaskCorpus:
    dialogs: list[TaskDialog]
    domain: Domain
    notes: list[str] = field(default_factory=list)
    """What must be said beside a score on it."""
    is_stored: bool = False
    """Whether it was read back from a run, which keeps only the held-out dialogs as text."""

    @classmethod
    def read(
        cls,
        sources: Sequence[str],
        options: TaskOptions,
        say: Callable[[str], None],
        out: Location | None = None,
        known: Mapping[str, Any] | None = None,
    ) -> TaskCorpus:
        """`known` is a trained model's domain, whose entities serve where --db is left out."""
        if not options.task:
            raise UserError("--task is required.")
        if not sources:
            raise UserError(f"--task {options.task} needs --data.")
        if is_prepared(sources):
            return cls.stored(Location.of(sources[0]))
        for name in _FOR_PRETRAINING:
            if getattr(options, name) != getattr(IngestOptions(), name):
                raise UserError(f"--{name} does not apply to a task, whose dialogs are all kept.")
        with (
            files.opened(sources, out, say) as found,
            files.opened([options.db] if options.db else [], out, say) as tables,
        ):
            given = TaskFiles(found, tables, None if tables else known)
            corpus = cls(*task_of(options.task).read(given, options))
        corpus.domain.task = options.task
        if options.splits == "hash":
            for dialog in corpus.dialogs:
                dialog.split = "train"
        return corpus

    @classmethod
    def stored(cls, folder: Location) -> TaskCorpus:
        return msgspec.convert((folder / RECORD).read_record(FORMAT_VERSION), cls)

    def store(self, folder: Location) -> None:
        kept = [dialog for dialog in self.dialogs if dialog.split != "train"]
        fields = msgspec.to_builtins(dataclasses.replace(self, dialogs=kept, is_stored=True))
        (folder / RECORD).write(msgspec.json.encode({"format_version": FORMAT_VERSION} | fields))

    def part(self, split: str) -> list[TaskDialog]:
        """The dialogs of a split that can be scored."""
        scorable = (d for d in self.dialogs if d.is_labeled and not d.is_model_labeled)
        return [dialog for dialog in scorable if dialog.split == split]

    def hold_out(self) -> None:
        """Make sure of dialogs to train on and of others to choose a checkpoint by."""
        train, valid = self.part("train"), self.part("valid")
        if valid and (train or self.is_stored):
            return
        pool = sorted(train or valid, key=text_key)
        if len(set(map(text_key, pool))) < 2:
            raise UserError(
                "Fine-tuning needs two or more dialogs with a person's states outside the test "
                "split. docs/finetuning.md shows how to give a turn its `state`."
            )
        last = text_key(pool[max(1, len(pool) // 10) - 1])
        for dialog in pool:
            dialog.split = "valid" if text_key(dialog) <= last else "train"
        if valid:
            self.notes.append(
                f"There is no training split, so {len(self.part('train'))} dev dialogs are trained "
                f"on, and the other {len(self.part('valid'))} choose the checkpoint."
            )


def text_key(dialog: TaskDialog) -> int:
    """A hash of the words. Labels play no part in it."""
    text = "\n".join(squash(side) for exchange in dialog.exchanges for side in exchange.said)
    return xxhash.xxh3_64_intdigest(text.encode())


def is_prepared(sources: Sequence[str]) -> bool:
    return len(sources) == 1 and (Location.of(sources[0]) / RECORD).exists()
