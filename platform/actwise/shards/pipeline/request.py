"""What an ingest was asked to do, recorded so that a rerun can tell whether it is the same."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from actwise.corpus.acts import Taxonomy
from actwise.corpus.io.files import File
from actwise.corpus.io.sources import stamp
from actwise.settings import flatten
from actwise.shards.format import Manifest, checksum
from actwise.shards.options import DEFAULT_TOKENIZER, IngestOptions
from actwise.shards.tokenizer import fingerprint, load_tokenizer

Request = dict[str, Any]


def describe(
    files: Sequence[File],
    excluded: Sequence[File],
    options: IngestOptions,
    taxonomy: Taxonomy,
    known_acts: Sequence[str] | None,
) -> Request:
    """Files count by content and by their path within the source, so a source may move."""
    settings = options.model_dump(include=set(IngestOptions.model_fields) - {"allow_errors"})
    tokenizer = options.tokenizer or DEFAULT_TOKENIZER
    if Path(tokenizer).expanduser().is_dir():
        tokenizer = f"a folder's, {fingerprint(load_tokenizer(tokenizer))}"
    mappings = {
        "acts": [act.lower() for act in taxonomy.acts],
        "mapping": taxonomy.mapping,
        "corpora": taxonomy.corpora,
        "default_corpus": taxonomy.default_corpus,
    }
    acts = options.acts and digest(mappings)
    settings |= {"tokenizer": tokenizer, "acts": acts, "exclude": _stamps(excluded)}
    known = None if known_acts is None else list(known_acts)
    return {"options": flatten(settings), "files": _stamps(files), "known_acts": known}


def digest(value: Any) -> str:
    return checksum(json.dumps(value).encode())[:16]


def difference(manifest: Manifest, now: Request) -> str | None:
    """How a request differs from the one that made the shards, if it does."""
    before = manifest.report["request"]
    if now["known_acts"] is None and before.get("known_acts") is not None:
        return "their acts are a model's"
    if now["known_acts"] not in (None, manifest.acts):
        return "their acts are not the model's"
    # An option that did not exist when the shards were made had its default.
    earlier_options = flatten(IngestOptions().model_dump()) | before["options"]
    for name, value in now["options"].items():
        if (earlier := earlier_options.get(name)) != value:
            is_opaque = name in ("acts", "exclude")
            return f"--{name} differs" if is_opaque else f"--{name} was {earlier!r}, not {value!r}"
    if before["files"] == now["files"]:
        return None
    old_names, new_names = ({name for name, _ in request["files"]} for request in (before, now))
    old_stamps = set(map(tuple, before["files"]))
    for name, mark in now["files"]:
        if (name, mark) not in old_stamps:
            return f"{name} has changed" if name in old_names else f"{name} was not among the files"
    if gone := sorted(old_names - new_names):
        return f"{gone[0]} is no longer among the files"
    return "the files differ in order or number"


def _stamps(files: Sequence[File]) -> list[list[str]]:
    with ThreadPoolExecutor(8) as pool:  # Each may be a round trip to an object store.
        return [[file.within, mark] for file, mark in zip(files, pool.map(stamp, files))]
