"""A trained model as an `mlflow.pyfunc`: chat messages in, a reply and its acts out."""

from __future__ import annotations

import importlib.metadata
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actwise.storage import Location

if TYPE_CHECKING:
    from mlflow import MlflowClient


def log_model(client: MlflowClient, run_id: str, folder: Location) -> str:
    """Store a model folder with an MLflow run, and return its URI. Nothing is pickled."""
    import mlflow.pyfunc

    with tempfile.TemporaryDirectory() as scratch:
        for file in folder.children():
            Location.of(Path(scratch, "files", file.name)).write(file.read())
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
        from actwise.recipes.stored import load_model
        from actwise.recipes.task_talking import dialog_model

        self.model = dialog_model(load_model(Location.of(path)))

    def predict(self, dialogs: Any, params: Any = None) -> list[dict[str, Any]]:
        """`dialogs` is a list of `{"messages": [...]}`, or a data frame with that column."""
        records = dialogs.to_dict("records") if hasattr(dialogs, "to_dict") else dialogs
        return self.model.replies(records)


_load_pyfunc = _Responder  # The name that MLflow looks for.
