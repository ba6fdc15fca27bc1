"""Writes a task model's states and acts into a user's own dialogs."""

from __future__ import annotations

import itertools
import json
from typing import Any

from actwise.errors import UserError
from actwise.model.devices import best_device
from actwise.recipes.conducting import infer
from actwise.recipes.latent import PseudoLabel
from actwise.recipes.stored import load_model
from actwise.recipes.supervised import Supervised
from actwise.storage import Location
from actwise.tasks import files
from actwise.tasks.dialogs import Exchange, TaskDialog
from actwise.tasks.readers.own import conform, read_dialogs
from actwise.training.models import model_folder
from actwise.training.using import LabelConfig
from actwise.training.watcher import Watcher

_DIALOGS_AT_ONCE = 2048


def label(config: LabelConfig, watcher: Watcher | None = None) -> dict[str, Any]:
    """A dialog that has states keeps them, and is not marked as model-labelled."""
    watcher, out = watcher or Watcher(), Location.of(config.out)
    if out.exists():
        raise UserError(f"{out} exists. Choose another --out.")
    model = load_model(model_folder(config.model)).to(best_device())
    if not isinstance(model, Supervised):
        raise UserError(
            f"{config.model} knows no states. Give --model a run of `actwise finetune`."
        )
    with files.opened(config.data, out, watcher.say) as found:
        dialogs = read_dialogs(found, config)
    unlabeled = [dialog for dialog in dialogs if not dialog.is_labeled]
    conform(unlabeled, model.codec.domain)
    inferred: dict[str, list[Exchange]] = {}
    for first in range(0, len(unlabeled), _DIALOGS_AT_ONCE):
        watcher.ingesting("Labelling", first, len(unlabeled))
        some = unlabeled[first : first + _DIALOGS_AT_ONCE]
        inferred.update(zip((dialog.id for dialog in some), infer(model, some)))
    with out.drafted() as draft, draft.open("w", encoding="utf-8") as file:
        for dialog in dialogs:
            print(
                json.dumps(_record(dialog, inferred.get(dialog.id)), ensure_ascii=False), file=file
            )
    return {
        "out": str(out),
        "dialogs": len(dialogs),
        "model_labelled": len(inferred),
        "reads_replies": isinstance(model, PseudoLabel),
    }


def _record(dialog: TaskDialog, inferred: list[Exchange] | None) -> dict[str, Any]:
    pairs = (
        (
            {"role": "user", "content": given.said[0]},
            {"role": "assistant", "content": given.said[1], "state": labels.state}
            | {"acts": labels.labels or list(dict.fromkeys(act.name for act in labels.acts))},
        )
        for given, labels in zip(dialog.exchanges, inferred or dialog.exchanges)
    )
    record = {"id": dialog.id, "split": dialog.split, "messages": list(itertools.chain(*pairs))}
    return record | ({"labels": "model-labelled"} if inferred else {})
