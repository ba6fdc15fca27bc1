"""The pages of MLflow's UI that show runs. Its front page leads to traces instead."""

from pathlib import Path

from actwise.errors import UserError
from actwise.tracking.client import open_client, tracking_uri
from actwise.tracking.mlflow_logger import find_run

_TRAINING_VIEW = "?workflowType=machine_learning"


def page_of(uri: str | None, identity: str | None) -> tuple[str, str]:
    """The store, and the page of the run with this identity, or else of the latest run's
    experiment."""
    if uri is None or _is_missing(uri):  # It may have moved with the project.
        uri = tracking_uri()
    if _is_missing(uri):
        raise UserError(f"There are no runs in {uri}. Start `actwise ui` where you ran the jobs.")
    client, experiment = open_client(uri, None)
    experiments = [found.experiment_id for found in client.search_experiments()]
    if identity and (run := find_run(client, experiments, identity)):
        return uri, f"/#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}"
    for latest in client.search_runs(experiments, max_results=1):
        experiment = latest.info.experiment_id
    return uri, f"/#/experiments/{experiment}/runs{_TRAINING_VIEW}"


def _is_missing(uri: str) -> bool:
    return uri.startswith("sqlite:///") and not Path(uri.removeprefix("sqlite:///")).exists()
