"""A trained model as an `mlflow.pyfunc`: chat messages in, a reply and its acts out."""

import importlib.metadata
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actwise.errors import UserError
from actwise.storage import Location
from actwise.tracking.inputs import read_dialogs

if TYPE_CHECKING:
    from mlflow import MlflowClient

_NAME = "model"
_NEEDED = "torch transformers tokenizers safetensors peft numpy scipy pyarrow pydantic pyyaml"
_NEEDED += " filelock msgspec xxhash rapidfuzz psutil"
_OPTIONS = {"temperature": "double", "top_p": "double", "max_tokens": "long", "seed": "long"}
_EXAMPLE = {"messages": [{"role": "user", "content": "Hello"}]}


def log_model(client: MlflowClient, run_id: str, folder: Location, step: int) -> None:
    """Log a model folder as the run's model, unless that step's is there already."""
    from mlflow.entities import LoggedModelOutput

    run = client.get_run(run_id)
    if run.outputs and any(logged.step == step for logged in run.outputs.model_outputs):
        return
    model_id = client.create_logged_model(run.info.experiment_id, _NAME, run_id).model_id
    with tempfile.TemporaryDirectory() as scratch:
        save_model(folder, Path(scratch, _NAME))
        client.log_model_artifacts(model_id, f"{scratch}/{_NAME}")
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model_id, step)])


def save_model(folder: Location, target: Path) -> None:
    """With a copy of actwise, which no package index has. Nothing is pickled."""
    import mlflow.pyfunc

    with tempfile.TemporaryDirectory() as scratch:
        for file in folder.children():
            file.copy_to(Location.of(Path(scratch, "files", file.name)))
        code, unneeded = Path(scratch, "actwise"), shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(__file__).parents[1], code, ignore=unneeded)
        versions = {name: importlib.metadata.version(name) for name in _NEEDED.split()}
        mlflow.pyfunc.save_model(
            target,
            loader_module=__name__,
            data_path=f"{scratch}/files",
            code_paths=[str(code)],
            signature=_signature(),
            pip_requirements=[f"{name}=={v.partition('+')[0]}" for name, v in versions.items()],
        )
    _add_example(target)


def _add_example(target: Path) -> None:
    """Given to `save_model`, it would be run through the whole model, in the job's driver."""
    from mlflow.models import Model
    from mlflow.models.utils import _save_example

    model = Model.load(target)
    _save_example(model, _EXAMPLE, str(target))
    model.save(target / "MLmodel")


def _signature() -> Any:
    """A message may have any keys, so that a reply can be sent back as it came."""
    from mlflow.models import ModelSignature
    from mlflow.types import DataType
    from mlflow.types.schema import AnyType, Array, ColSpec, ParamSchema, ParamSpec, Schema

    texts = Array(DataType.string)
    grounds = [ColSpec(AnyType(), name, required=False) for name in ("persona", "knowledge")]
    outputs = [ColSpec(DataType.string, name) for name in ("role", "content")]
    return ModelSignature(
        Schema([ColSpec(Array(AnyType()), "messages"), *grounds]),
        Schema([*outputs, ColSpec(texts, "acts")]),
        ParamSchema([ParamSpec(name, kind, None) for name, kind in _OPTIONS.items()]),
    )


class _Responder:
    def __init__(self, path: str) -> None:
        from actwise.inference.loading import load_model
        from actwise.inference.task_model import dialog_model

        self.model = dialog_model(load_model(Location.of(path)))

    def predict(self, dialogs: Any, params: Any = None) -> list[dict[str, Any]]:
        """A reply for each dialog. `read_dialogs` says which forms they may take."""
        from mlflow.exceptions import MlflowException

        try:
            records = read_dialogs(dialogs)
            given = {name: value for name, value in (params or {}).items() if value is not None}
            return self.model.replies(records, **given) if records else []
        except UserError as error:  # MLflow's server hides the message of any other exception.
            raise MlflowException.invalid_parameter_value(str(error)) from None


_load_pyfunc = _Responder  # The name that MLflow looks for.
