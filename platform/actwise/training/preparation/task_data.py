"""Makes a task's shards for a new run, and checks a stored run's against the task's files."""

import dataclasses

import numpy as np

from actwise.corpus.acts import Taxonomy
from actwise.corpus.io.sources import list_files, stamp
from actwise.errors import UserError
from actwise.shards.coverage import (
    accented_letters,
    check_accents,
    check_coverage,
    unknown_token_id,
)
from actwise.shards.format import Manifest
from actwise.storage import Location
from actwise.tasks import shards
from actwise.tasks.corpus import TaskCorpus, is_prepared
from actwise.training.config import FinetuneConfig
from actwise.training.preparation.initial_model import InitialModel
from actwise.training.run import SHARDS
from actwise.training.watcher import Watcher


def task_shards(
    config: FinetuneConfig,
    initial: InitialModel,
    run: Location,
    watcher: Watcher,
    checks_accents: bool,
) -> Location:
    if is_prepared(config.data):
        return Location.of(config.data[0])
    corpus = TaskCorpus.read(config.data, config, watcher.say, run)
    if checks_accents:
        _check_english(corpus, initial)
    corpus.hold_out()
    corpus.domain.books = config.gold.booking
    for note in corpus.notes:
        watcher.say(note)
    taxonomy = Taxonomy.load(config.acts)
    if initial.spec and initial.spec.acts != taxonomy.acts:
        if config.acts:
            raise UserError(
                f"{initial.name} has other acts than --acts {config.acts}. Leave it out."
            )
        taxonomy = dataclasses.replace(taxonomy, acts=initial.spec.acts)
    shards.write(
        corpus,
        initial.tokenizer,
        taxonomy,
        run / SHARDS,
        {"stamps": _stamps(config, run), "made_for": initial.name},
    )
    return run / SHARDS


def check_task_files(config: FinetuneConfig, run: Location) -> Location:
    """A stored run's shards, if the command names the files that they were made of."""
    if is_prepared(config.data):
        return Location.of(config.data[0])
    report = Manifest.read(run / SHARDS).report
    if "stamps" in report:
        is_same = report["stamps"] == _stamps(config, run)
    else:  # The first release kept no stamps, but it kept the dialogs that it held out.
        held_out = {dialog.id for dialog in TaskCorpus.stored(run / SHARDS).dialogs}
        given = TaskCorpus.read(config.data, config, lambda _: None, run)
        is_same = held_out <= {dialog.id for dialog in given.dialogs}
    if not is_same:
        raise UserError(f"{run} was started on other dialogs or entities. Choose another --out.")
    return run / SHARDS


def _check_english(corpus: TaskCorpus, initial: InitialModel) -> None:
    text = " ".join(e.user for dialog in corpus.dialogs[:1000] for e in dialog.exchanges)
    tokens = initial.tokenizer.encode(text).ids
    unknown = unknown_token_id(initial.tokenizer)
    check_coverage(sum(token == unknown for token in tokens), len(tokens), "--data", initial.name)
    accented = accented_letters(np.frombuffer(text.encode(), np.uint8))
    check_accents(len(accented), len(tokens), "--data")


def _stamps(config: FinetuneConfig, run: Location) -> list[str]:
    sources = [*config.data, *filter(None, [config.db])]
    return [stamp(file) for source in sources for file in list_files(source, run, lambda _: None)]
