"""Turn dialog files into shards for training.

Formats are recognised by content. Running the same command again goes on where it stopped.
"""

import shlex
import time
from typing import TYPE_CHECKING, Any

from pydantic import Field

from actwise.cli.inspect import show_counts
from actwise.shards.options import IngestOptions

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

POSITIONAL = "sources"


class Config(IngestOptions):
    sources: list[str] = Field(default_factory=list)
    """Files, folders, archives, globs, URIs, or public corpora by name (sgd, multiwoz, ...)."""
    out: str
    """The folder or URI for the shards."""
    overwrite: bool = False
    """Replace the shards that are already there."""


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    start = time.monotonic()
    from actwise.shards.ingest import ingest
    from actwise.shards.summary import summarize
    from actwise.storage import Location
    from actwise.tracking.gauges import Gauges

    progress = Gauges(Location.of(config.out).name).also(terminal.progress)
    ingest(config.sources, config.out, config, progress, terminal.say, config.overwrite)
    return summarize(config.out) | {"seconds": round(time.monotonic() - start, 2)}


def show(result: dict[str, Any], terminal: Terminal) -> None:
    show_counts(result, terminal)
    terminal.print(f"\nNext: actwise pretrain --data {shlex.quote(result['shards'])}")
