"""Scores a trained model, in the way that validation does."""

import contextlib
import dataclasses
import sys
import tempfile
from typing import Any

import numpy as np

from actwise import cluster
from actwise.batches.sampling import Split
from actwise.engine.checkpoints import model_folder
from actwise.engine.job import SCRATCH
from actwise.errors import UserError
from actwise.evaluation.held_out import score
from actwise.launch.inference import map_over_workers, placed
from actwise.launch.settings import Placement
from actwise.model.hardware.compute import choose_compute
from actwise.model.spec import TOKENIZER, ModelSpec
from actwise.outputs import check_file
from actwise.recipes.base import Recipe
from actwise.recipes.registry import settings_class
from actwise.shards.options import IngestOptions
from actwise.shards.reading import Shards
from actwise.shards.turn import Ints
from actwise.storage import Location
from actwise.training.evaluate_replies import evaluate_replies
from actwise.training.preparation.data import as_shards, check_fit, report_trained_on
from actwise.training.run import RunRecord
from actwise.training.using import EvaluateConfig
from actwise.training.watcher import Watcher

_AS_IN_THE_RUN = ("splits", "valid_share", "acts", "mask_contacts", "precision", "scorer")
"""Or the run's own source could be split anew, and scored on dialogs that were trained on."""


def evaluate(config: EvaluateConfig, watcher: Watcher | None = None) -> dict[str, Any]:
    """Dialogs that the run trained on count only in --split train, whatever --data says."""
    watcher, run = watcher or Watcher(), Location.of(config.model)
    folder, record = model_folder(run), RunRecord.read(run)
    settings, spec = record.settings if record else {}, ModelSpec.read(folder)
    config.refuse_unused(spec)
    if not (config.data or record):
        raise UserError(f"{run} is a model without its run, so --data is required.")
    if config.out:
        named = (*config.data, *config.exclude, config.db, config.acts)
        check_file(Location.of(config.out), [folder, *map(Location.of, filter(None, named))])
    inherited = {key: settings[key] for key in _AS_IN_THE_RUN if key in settings}
    config = EvaluateConfig.parse(inherited, config.model_dump(exclude_unset=True))
    own_data = record.shard_folders(run) if record else []
    if record and not config.data:
        record.check_data(run, own_data)
    trained_on = _training_keys(run, record) if config.data and config.split != "train" else None
    if settings_class(spec.recipe).for_tasks:
        from actwise.training.evaluate_task import evaluate_task

        return evaluate_task(config, folder, own_data, trained_on, watcher)
    split = config.split or "valid"
    as_validated = settings.get("valid_examples") if split == "valid" else None
    examples = config.examples or as_validated or sys.maxsize
    with contextlib.ExitStack() as stack:
        where = stack.enter_context(placed(config.device, config.workers, watcher.say))
        scratch = Location.of(name := stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / TOKENIZER).copy_to(scratch / TOKENIZER)
        if isinstance(where, Placement) and not cluster.is_private():
            scratch = run / SCRATCH / scratch.name  # Other nodes see the run.
            stack.callback(scratch.remove)
        defaults = {"tokenizer": name, "system_and_tools": bool(spec.chat_template)}
        options = config.with_defaults(defaults).part(IngestOptions)
        folders = as_shards(config.data, options, scratch, watcher, False, spec.acts) or own_data
        check_fit(folders, str(folder), spec.tokenizer_fingerprint, spec.acts)
        dialogs = _unseen(Shards(folders, spec.acts), split, trained_on, watcher)

        def held_out(model: Recipe, *_: int) -> dict[str, Any]:
            unseen = Split(Shards(folders, spec.acts), split, without=trained_on)
            compute = choose_compute(model, model.device, config.precision)
            scores = score(model, unseen, examples, compute)
            return scores | model.split_scores(unseen, in_detail=True)

        alone = dataclasses.replace(where, workers=1) if isinstance(where, Placement) else where
        (metrics,) = map_over_workers(held_out, folder, alone, config.precision)
        metrics |= evaluate_replies(config, folder, dialogs, where)
    del metrics["loss"]  # It depends on the weights that a run gave its losses.
    return {"split": split, **metrics}


def _training_keys(run: Location, record: RunRecord | None) -> Ints | None:
    """None where the run's own shards are no longer at hand."""
    if record is None:
        return None
    try:
        record.check_data(run, folders := record.shard_folders(run))
        train = Split(Shards(folders), "train")
    except UserError, OSError:
        return None
    keys: Ints = train.shards.key[train.among]
    return keys


def _unseen(shards: Shards, split: str, trained_on: Ints | None, watcher: Watcher) -> Split:
    whole = Split(shards, split)
    if trained_on is None:
        return whole
    is_seen = np.isin(shards.key[whole.among], trained_on)
    report_trained_on(int(is_seen.sum()), len(is_seen), split, watcher)
    return Split(shards, split, without=trained_on)
