"""Semi-supervised pre-training of dialog models.

Each job takes its command's flags as keywords, with a dict for a dotted group such as `loss`, and
returns what `--json` prints. A mistake raises `actwise.errors.UserError`.
"""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from actwise.inference.dialog_model import DialogModel


def load(path: str | os.PathLike[str], device: str | None = None) -> DialogModel:
    """The model of a run or a model folder, on a GPU if there is one. It needs no Ray."""
    from actwise.engine.checkpoints import model_folder

    folder = model_folder(path)
    from actwise.inference.loading import load_model
    from actwise.inference.task_model import dialog_model
    from actwise.model.hardware.devices import best_device

    return dialog_model(load_model(folder, device or best_device()))


def ingest(*sources: Any, out: str | os.PathLike[str], **flags: Any) -> dict[str, Any]:
    """A source is a path, a URI, a public corpus's name or a Ray Dataset, or a list of them."""
    from actwise.shards.ingest import ingest
    from actwise.shards.options import IngestOptions
    from actwise.shards.summary import summarize

    given = [*sources, flags.pop("sources", [])]
    listed = [each for some in given for each in (some if isinstance(some, list) else [some])]
    overwrite = flags.pop("overwrite", False)
    ingest(listed, os.fspath(out), IngestOptions.parse(flags), overwrite=overwrite)
    return summarize(os.fspath(out))


def pretrain(**flags: Any) -> dict[str, Any]:
    return _run("training.pretrain:pretrain", "training.config:PretrainConfig", flags)


def finetune(**flags: Any) -> dict[str, Any]:
    return _run("training.pretrain:pretrain", "training.config:FinetuneConfig", flags)


def evaluate(**flags: Any) -> dict[str, Any]:
    return _run("training.evaluate:evaluate", "training.using:EvaluateConfig", flags)


def sweep(**flags: Any) -> dict[str, Any]:
    return _run("sweeps.sweep:sweep", "sweeps.config:SweepConfig", flags)


def label(**flags: Any) -> dict[str, Any]:
    return _run("labeling.label:label", "labeling.config:LabelConfig", flags)


def suggest(**flags: Any) -> dict[str, Any]:
    return _run("labeling.suggest:suggest", "labeling.config:SuggestConfig", flags)


def _run(job: str, config: str, flags: dict[str, Any]) -> dict[str, Any]:
    """Both are imported only now, so that `import actwise` is instant."""
    from pkgutil import resolve_name

    from actwise.settings import read_yaml

    from_file = read_yaml(flags.pop("config")) if "config" in flags else {}
    settings = resolve_name(f"actwise.{config}").parse(from_file, flags)
    result: dict[str, Any] = resolve_name(f"actwise.{job}")(settings)
    return result
