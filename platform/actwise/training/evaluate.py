"""Scores a trained model, in this process and in the way that validation does."""

from __future__ import annotations

import sys
import tempfile
from typing import Any

import torch

from actwise.batches.sampling import Split
from actwise.errors import UserError
from actwise.model.spec import SPEC, TOKENIZER
from actwise.recipes.fitting import fit_compute
from actwise.recipes.scoring import score
from actwise.recipes.stored import load_model
from actwise.shards.options import IngestOptions
from actwise.shards.reading import Shards
from actwise.storage import Location
from actwise.training.checkpoints import Checkpoints
from actwise.training.config import EvaluateConfig
from actwise.training.data import as_shards, check_fit
from actwise.training.run import MODEL, RunRecord
from actwise.training.watcher import Watcher

_AS_IN_THE_RUN = ("splits", "valid_share", "acts", "mask_contacts")
"""Or the run's own source could be split anew, and scored on dialogs that were trained on."""


def evaluate(config: EvaluateConfig) -> dict[str, Any]:
    run = Location.of(config.model)
    folder, record = model_folder(run), RunRecord.read(run)
    settings = record.settings if record else {}
    model = load_model(folder)
    with tempfile.TemporaryDirectory() as name:
        scratch = Location.of(name)
        if config.data:
            (scratch / TOKENIZER).write((folder / TOKENIZER).read())
            inherited = {key: settings[key] for key in _AS_IN_THE_RUN if key in settings}
            given = config.model_dump(include=set(IngestOptions.model_fields), exclude_unset=True)
            options = IngestOptions.parse(inherited, {"tokenizer": name}, given)
            shards = as_shards(config.data, options, scratch, Watcher())
        elif record:
            shards = record.shard_folders(run)
        else:
            raise UserError(f"{run} is a model without its run, so --data is required.")
        check_fit(shards, str(folder), model.spec.tokenizer_fingerprint, model.spec.acts)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        compute = fit_compute(model, device, config.precision or settings.get("precision"))
        as_validated = settings.get("valid_examples") if config.split == "valid" else None
        examples = config.examples or as_validated or sys.maxsize
        figures = score(model.to(device), Split(Shards(shards), config.split), examples, compute)
    del figures["loss"]  # It depends on the weights that a run gave its losses.
    return {"split": config.split, **figures}


def model_folder(where: Location) -> Location:
    """A model folder itself, a finished run's model, or an unfinished run's best so far."""
    for folder in (where, where / MODEL):
        if (folder / SPEC).exists():
            return folder
    checkpoints = Checkpoints(where)
    if found := checkpoints.best() or next(reversed(checkpoints.published()), None):
        return checkpoints.folder(found)
    raise UserError(f"{where} holds no model. Give --model the --out of an `actwise pretrain`.")
