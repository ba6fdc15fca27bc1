"""Turns --data into shard sets, ingesting what is not shards yet."""

from __future__ import annotations

from collections.abc import Sequence

from actwise.errors import UserError
from actwise.shards.format import MANIFEST, Manifest
from actwise.shards.options import IngestOptions
from actwise.storage import Location
from actwise.tracking.gauges import Gauges
from actwise.training.watcher import Watcher


def is_shards(source: str) -> bool:
    return (Location.of(source) / MANIFEST).exists()


def as_shards(
    data: Sequence[str],
    options: IngestOptions,
    into: Location,
    watcher: Watcher,
    apart: bool = False,
) -> list[Location]:
    """Sources become one set, free of duplicates between them, unless they must stay `apart`."""
    from actwise.shards.ingest import ingest

    progress = Gauges(into.name).also(watcher.ingesting)
    sources = [source for source in data if not is_shards(source)]
    folders = []
    for at, source in enumerate(data):
        if source not in sources:
            folders.append(Location.of(source))
        elif apart or at == data.index(sources[0]):
            folders.append(into / (f"shards-{at + 1}" if apart else "shards"))
            ingest([source] if apart else sources, folders[-1], options, progress, watcher.say)
    return folders


def check_fit(
    shards: Sequence[Location], model: str, tokenizer_fingerprint: str, acts: list[str]
) -> None:
    """`model` names the owner of the tokenizer, in a form that `--tokenizer` takes."""
    for folder in shards:
        manifest = Manifest.read(folder)
        if manifest.tokenizer_fingerprint != tokenizer_fingerprint:
            raise UserError(
                f"{folder} was tokenized with {manifest.tokenizer}, which is not the tokenizer of "
                f"{model}. Ingest it again with `--tokenizer {model}`."
            )
        if manifest.acts != acts:
            raise UserError(
                f"{folder} has the acts {', '.join(manifest.acts)}, where {', '.join(acts)} are "
                "expected. Ingest all the data with one taxonomy."
            )
