"""What fine-tuning adds to a run's preparation: the task's shards, and its part of the spec."""

from __future__ import annotations

import dataclasses

import numpy as np

from actwise.batches.sampling import Split
from actwise.corpus.acts import Taxonomy
from actwise.errors import UserError
from actwise.model.spec import TOKENIZER, ModelSpec
from actwise.shards.tokenizer import fingerprint, read_tokenizer
from actwise.storage import Location
from actwise.tasks import shards
from actwise.tasks.corpus import Corpus, is_prepared
from actwise.tasks.dialogs import DONT_CARE
from actwise.tasks.spans import Codec
from actwise.tasks.text import tidy
from actwise.training.config import FinetuneConfig
from actwise.training.origin import Origin
from actwise.training.watcher import Watcher


def task_shards(
    config: FinetuneConfig, origin: Origin, run: Location, watcher: Watcher
) -> Location:
    if is_prepared(config.data):
        return Location.of(config.data[0])
    corpus = Corpus.read(config.data, config, watcher.say, run)
    corpus.hold_out()
    corpus.domain.books = config.gold.booking
    for note in corpus.notes:
        watcher.say(note)
    taxonomy = Taxonomy.load(config.acts)
    if origin.spec and origin.spec.acts != taxonomy.acts:
        if config.acts:
            raise UserError(
                f"{origin.name} has other acts than --acts {config.acts}. Leave it out."
            )
        taxonomy = dataclasses.replace(taxonomy, acts=origin.spec.acts)
    shards.write(corpus, origin.tokenizer, taxonomy, run / "shards")
    return run / "shards"


def task_spec(spec: ModelSpec, config: FinetuneConfig, folder: Location, train: Split) -> ModelSpec:
    domain, tokenizer = Corpus.stored(folder).domain, read_tokenizer(folder / TOKENIZER)
    codec, acts = Codec(domain, tokenizer), spec.acts[:-1]
    tokens, has_acts = {spec.eos, *codec.ids.values()}, False
    for excerpt in train.read(list(train.everything.by_dialog(0, train.everything.size)), None):
        for turn in excerpt.turns:
            has_acts |= len(turn.acts) > 1
            is_hidden = turn.is_reply and not turn.acts
            tokens.update(
                codec.split(turn.tokens.tolist()).reply if is_hidden else turn.tokens.tolist()
            )
    values = {*domain.values, DONT_CARE} | {
        entity[slot]
        for name, entities in domain.entities.items()
        for entity in entities
        for slot in domain.slots[name]
        if slot in entity
    }
    tokens.update(token for value in values for token in codec.text(f" {tidy(value)}"))
    rows = max(spec.shape.vocabulary, tokenizer.get_vocab_size())
    other = np.setdiff1d(np.arange(rows), list(tokens))[:1].tolist()
    options = {
        "domain": dataclasses.asdict(domain),
        "context": config.context,
        "has_acts": has_acts,
    }
    return dataclasses.replace(
        spec,
        shape=dataclasses.replace(spec.shape, vocabulary=rows),
        acts=acts,
        tokenizer_fingerprint=fingerprint(tokenizer),
        options=spec.options | options,
        outputs=[*other, *sorted(tokens)] if config.vocabulary == "task" and other else None,
    )
