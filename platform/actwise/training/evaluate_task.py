"""Rolls a fine-tuned model out on a task's held-out dialogs, and scores it."""

import sys
from collections.abc import Sequence
from typing import Any

from actwise.errors import UserError
from actwise.evaluation.tasks import Turns, first_dialogs, predict
from actwise.launch.inference import map_over_workers, placed
from actwise.model.spec import ModelSpec
from actwise.outputs import output_file
from actwise.recipes.base import Recipe
from actwise.recipes.task.supervised import Supervised
from actwise.shards.format import checksum
from actwise.shards.turn import Ints
from actwise.storage import Location
from actwise.tasks import predictions, scoring
from actwise.tasks.corpus import TaskCorpus, is_prepared, text_key
from actwise.tasks.dialogs import TaskDialog
from actwise.training.preparation.data import report_trained_on
from actwise.training.using import EvaluateConfig
from actwise.training.watcher import Watcher


def evaluate_task(
    config: EvaluateConfig,
    folder: Location,
    own_data: Sequence[Location],
    trained_on: Ints | None,
    watcher: Watcher,
) -> dict[str, Any]:
    learned = ModelSpec.read(folder).options["domain"]
    if config.task not in (None, learned["task"]):
        raise UserError(f"{folder} was fine-tuned for --task {learned['task']}, not {config.task}.")
    config = config.with_defaults({"task": learned["task"]})
    sources = config.data or [shards.uri for shards in own_data]
    corpus = TaskCorpus.read(sources, config, watcher.say, known=learned)
    split = config.split or ("test" if corpus.part("test") else "valid")
    if split != "test":
        corpus.hold_out()
    seen = set() if trained_on is None else set(trained_on.tolist())
    held_out = corpus.part(split)
    unseen = [dialog for dialog in held_out if text_key(dialog) not in seen]
    report_trained_on(len(held_out) - len(unseen), len(held_out), split, watcher)
    dialogs = first_dialogs(unseen, config.examples or sys.maxsize)
    entities = corpus.domain.entities

    def work(model: Recipe, rank: int, ranks: int) -> Turns:
        assert isinstance(model, Supervised)
        model.use_entities(entities)
        decoding = model.decoding.changed(**config.decode.given())
        return predict(model, dialogs, decoding, config, rank, ranks)

    with placed(config.device, config.workers, watcher.say) as where:
        parts = map_over_workers(work, folder, where, config.precision)
    turns = {name: found for part in parts for name, found in part.items()}
    report = scoring.report(corpus.domain, dialogs, turns, config)
    out = None
    if config.out:
        with output_file(out := Location.of(config.out)) as draft:
            predictions.write(turns, Location.of(draft))
    elif own_data and not config.examples:
        out = Location.of(config.model) / _predictions_name(config, split, dialogs, own_data[0])
        predictions.write(turns, out)
    return report | {"split": split, "notes": corpus.notes, "predictions": out and str(out)}


def _predictions_name(
    config: EvaluateConfig, split: str, dialogs: Sequence[TaskDialog], own_data: Location
) -> str:
    """Predictions for other dialogs than the run's own get a file of their own."""
    words = ["predictions", split, *(f"gold-{switch}" for switch in config.gold.on())]
    own = TaskCorpus.stored(own_data).part(split) if is_prepared([own_data.uri]) else []
    keys = sorted(map(text_key, dialogs))
    if keys != sorted(map(text_key, own)):
        words.append(checksum(repr(keys).encode())[:8])
    return "-".join(words) + ".json"
