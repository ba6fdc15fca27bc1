"""Scores a trained model, in the way that validation does."""

from __future__ import annotations

import sys
import tempfile
from typing import Any

from actwise.batches.sampling import Split
from actwise.errors import UserError
from actwise.model.devices import best_device
from actwise.model.spec import TOKENIZER
from actwise.recipes.catalog import traits_of
from actwise.recipes.fitting import fit_compute
from actwise.recipes.scoring import score
from actwise.recipes.stored import load_model
from actwise.shards.options import IngestOptions
from actwise.shards.reading import Shards
from actwise.storage import Location
from actwise.training.data import as_shards, check_fit
from actwise.training.evaluate_replies import evaluate_replies
from actwise.training.models import model_folder, read_spec
from actwise.training.run import RunRecord
from actwise.training.using import EvaluateConfig
from actwise.training.watcher import Watcher

_AS_IN_THE_RUN = ("splits", "valid_share", "acts", "mask_contacts")
"""Or the run's own source could be split anew, and scored on dialogs that were trained on."""


def evaluate(config: EvaluateConfig, watcher: Watcher | None = None) -> dict[str, Any]:
    watcher, run = watcher or Watcher(), Location.of(config.model)
    folder, record = model_folder(run), RunRecord.read(run)
    settings, spec = record.settings if record else {}, read_spec(folder)
    inherited = {key: settings[key] for key in _AS_IN_THE_RUN if key in settings}
    inherited |= {key: settings[key] for key in ("precision", "scorer") if key in settings}
    config = EvaluateConfig.parse(inherited, config.model_dump(exclude_unset=True))
    if not (config.data or record):
        raise UserError(f"{run} is a model without its run, so --data is required.")
    own_data = [] if config.data or not record else record.shard_folders(run)
    if traits_of(spec.recipe).for_tasks:
        from actwise.training.evaluate_task import evaluate_task

        return evaluate_task(config, folder, own_data, run if record else None, watcher)
    if config.task:
        raise UserError(
            f"{run} has not learned a task. Run `actwise finetune --model` on it first."
        )
    with tempfile.TemporaryDirectory() as name:
        scratch = Location.of(name)
        (folder / TOKENIZER).copy_to(scratch / TOKENIZER)
        options = config.with_defaults({"tokenizer": name}).part(IngestOptions)
        shards = own_data or as_shards(config.data, options, scratch, watcher)
        check_fit(shards, str(folder), spec.tokenizer_fingerprint, spec.acts)
        model, split = load_model(folder).to(best_device()), config.split or "valid"
        as_validated = settings.get("valid_examples") if split == "valid" else None
        examples = config.examples or as_validated or sys.maxsize
        compute = fit_compute(model, model.device, config.precision)
        dialogs = Split(Shards(shards), split)
        figures = score(model, dialogs, examples, compute) | evaluate_replies(
            config, folder, dialogs
        )
    del figures["loss"]  # It depends on the weights that a run gave its losses.
    return {"split": split, **figures}
