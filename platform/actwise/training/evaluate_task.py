"""Conducts a task's held-out dialogs with a fine-tuned model, and scores them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from actwise.errors import UserError
from actwise.recipes.base import Recipe
from actwise.recipes.supervised import Supervised
from actwise.storage import Location
from actwise.tasks import predictions, scoring
from actwise.tasks.corpus import Corpus
from actwise.training.models import read_spec
from actwise.training.spreading import spread
from actwise.training.task_scoring import Turns, first_dialogs, predict
from actwise.training.using import EvaluateConfig
from actwise.training.watcher import Watcher


def evaluate_task(
    config: EvaluateConfig,
    folder: Location,
    own_data: Sequence[Location],
    run: Location | None,
    watcher: Watcher,
) -> dict[str, Any]:
    learned = read_spec(folder).options["domain"]
    if config.task not in (None, learned["task"]):
        raise UserError(f"{folder} was fine-tuned for --task {learned['task']}, not {config.task}.")
    config = config.with_defaults({"task": learned["task"]})
    sources = config.data or [shards.uri for shards in own_data]
    corpus = Corpus.read(sources, config, watcher.say, known=learned)
    split = config.split or ("test" if corpus.part("test") else "valid")
    if split != "test":
        corpus.hold_out()
    dialogs = first_dialogs(corpus.part(split), config.examples or sys.maxsize)
    entities = corpus.domain.entities

    def work(model: Recipe, rank: int, ranks: int) -> Turns:
        assert isinstance(model, Supervised)
        model.use_entities(entities)
        decoding = model.decoding.changed(**config.decode.given())
        return predict(model, dialogs, decoding, config, rank, ranks)

    parts = spread(work, folder, config.workers, config.precision)
    turns = {name: found for part in parts for name, found in part.items()}
    report = scoring.report(corpus.domain, dialogs, turns, config)
    name = "-".join(["predictions", split, *(f"gold-{switch}" for switch in config.gold.on())])
    default = run / f"{name}.json" if run and not config.examples else None
    if out := (Location.of(config.out) if config.out else default):
        predictions.write(turns, out)
    return report | {"split": split, "notes": corpus.notes, "predictions": out and str(out)}
