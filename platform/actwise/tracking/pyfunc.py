"""A trained model as an `mlflow.pyfunc`: chat messages in, a reply and its acts out."""

from __future__ import annotations

import importlib.metadata
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actwise.errors import UserError
from actwise.storage import Location
from actwise.tracking.inputs import read_dialogs

if TYPE_CHECKING:
    from mlflow import MlflowClient


def log_model(client: MlflowClient, run_id: str, folder: Location) -> str:
    """Store a model folder with an MLflow run, and return its URI. Nothing is pickled."""
    import mlflow.pyfunc

    with tempfile.TemporaryDirectory() as scratch:
        for file in folder.children():
            file.copy_to(Location.of(Path(scratch, "files", file.name)))
        mlflow.pyfunc.save_model(
            f"{scratch}/model",
            loader_module=__name__,
            data_path=f"{scratch}/files",
            pip_requirements=[f"actwise=={importlib.metadata.version('actwise')}"],
        )
        client.log_artifacts(run_id, f"{scratch}/model", "model")
    return f"runs:/{run_id}/model"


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
            return self.model.replies(records) if records else []
        except UserError as error:  # MLflow's server hides the message of any other exception.
            raise MlflowException.invalid_parameter_value(str(error)) from None


_load_pyfunc = _Responder  # The name that MLflow looks for.
