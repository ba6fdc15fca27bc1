"""What fine-tuning adds to a run's preparation: the task's shards, and its part of the spec."""

from __future__ import annotations

import dataclasses

import numpy as np

from actwise.batches.sampling import Split
from actwise.corpus.acts import Taxonomy
from actwise.corpus.sources import list_files, stamp
from actwise.corpus.text.spelling import DONT_CARE, UNSPOKEN_VALUES, tidy
from actwise.errors import UserError
from actwise.model.spec import TOKENIZER, ModelSpec
from actwise.shards.format import Manifest
from actwise.shards.tokenizer import fingerprint, read_tokenizer
from actwise.storage import Location
from actwise.tasks import shards
from actwise.tasks.corpus import Corpus, is_prepared
from actwise.tasks.spans import Codec
from actwise.training.config import FinetuneConfig
from actwise.training.origin import Origin
from actwise.training.run import SHARDS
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
    shards.write(corpus, origin.tokenizer, taxonomy, run / SHARDS, _stamps(config, run))
    return run / SHARDS


def check_task_files(config: FinetuneConfig, run: Location) -> Location:
    """A stored run's shards, if the command names the files that they were made of."""
    if is_prepared(config.data):
        return Location.of(config.data[0])
    report = Manifest.read(run / SHARDS).report
    if "stamps" in report:
        is_same = report["stamps"] == _stamps(config, run)
    else:  # The first release kept no stamps, but it kept the dialogs that it held out.
        held_out = {dialog.id for dialog in Corpus.stored(run / SHARDS).dialogs}
        given = Corpus.read(config.data, config, lambda _: None, run)
        is_same = held_out <= {dialog.id for dialog in given.dialogs}
    if not is_same:
        raise UserError(f"{run} was started on other dialogs or entities. Choose another --out.")
    return run / SHARDS


def _stamps(config: FinetuneConfig, run: Location) -> list[str]:
    sources = [*config.data, *filter(None, [config.db])]
    return [stamp(file) for source in sources for file in list_files(source, run, lambda _: None)]


def task_spec(spec: ModelSpec, config: FinetuneConfig, folder: Location, train: Split) -> ModelSpec:
    domain, tokenizer = Corpus.stored(folder).domain, read_tokenizer(folder / TOKENIZER)
    codec, acts = Codec(domain, tokenizer), spec.acts[:-1]
    tokens, has_acts = {spec.eos, *codec.ids.values()}, False
    longest_state = longest_acts = 0
    values = {
        (name, slot): {domain.spelt(e[slot]) for e in domain.entities.get(name, ()) if slot in e}
        for name, slots in domain.slots.items()
        for slot in slots
    }
    for excerpt in train.read(list(train.everything.by_dialog(0, train.everything.size)), None):
        for turn in excerpt.turns:
            has_acts |= len(turn.acts) > 1
            spans = codec.split(whole := turn.tokens.tolist())
            tokens.update(spans.reply if turn.is_reply and not turn.acts else whole)
            if not turn.acts:
                continue
            longest_state = max(longest_state, len(spans.state))
            longest_acts = max(longest_acts, len(spans.acts))
            for name, slots in codec.read_state(tuple(spans.state)).items():
                for slot, value in slots.items():
                    values[name, slot].add(value)
    known = {*map(tidy, domain.values), DONT_CARE}.union(*values.values())
    tokens.update(token for value in known for token in codec.text(f" {value}"))
    pools: dict[str, dict[str, list[str]]] = {name: {} for name in domain.slots}
    for (name, slot), some in values.items():
        pools[name][slot] = sorted(some - UNSPOKEN_VALUES)
    rows = max(spec.shape.vocabulary, tokenizer.get_vocab_size())
    other = np.setdiff1d(np.arange(rows), list(tokens))[:1].tolist()
    options = {
        "domain": dataclasses.asdict(domain),
        "context": config.context,
        "has_acts": has_acts,
        "swap_values": config.swap_values,
        "pools": pools,
        "longest_state": longest_state,
        "longest_acts": longest_acts,
    }
    return dataclasses.replace(
        spec,
        shape=dataclasses.replace(spec.shape, vocabulary=rows),
        acts=acts,
        tokenizer_fingerprint=fingerprint(tokenizer),
        options=spec.options | options,
        outputs=[*other, *sorted(tokens)] if config.vocabulary == "task" and other else None,
    )
