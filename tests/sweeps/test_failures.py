"""How a trial's failure reaches the driver through Ray Tune."""

import os

import pytest

from actwise.errors import UserError
from actwise.launch.settings import Placement
from actwise.storage import Location
from actwise.sweeps.callback import TrialCallback
from actwise.sweeps.config import SweepConfig
from actwise.sweeps.space import Space
from actwise.sweeps.trial import reporting_failure
from actwise.sweeps.tuning import run_tuner
from actwise.tracking.mlflow_logger import MlflowRun
from actwise.training.watcher import Watcher

REFUSED, BUGGY, CRASHED = 1, 2, 3


@pytest.fixture(scope="module")
def outcomes(toy_settings, tmp_path_factory):
    folder = Location.of(tmp_path_factory.mktemp("failures"))
    space = Space(SweepConfig.parse(toy_settings, {"grid": ["clip=1,2,3"]}))
    earlier = folder / "trials" / space.trial({"clip": REFUSED}, 0).name
    (earlier / "summary.json").write_record(1, {"valid/act_f1": 0.9})

    def train(point, repeat):
        with reporting_failure():
            if point["clip"] == REFUSED:
                raise UserError("It was started with other settings.")
            if point["clip"] == BUGGY:
                raise KeyError("a missing key")
            os._exit(1)

    parent = MlflowRun(f"sqlite:///{folder}/mlflow.db", None, "sweep", "sweep", {})
    callback = TrialCallback(folder, parent, space.trial, 3, Watcher())
    run_tuner(space, train, Placement(workers=1, cpus=1, gpu=False), callback, folder)
    return {outcome.trial.point["clip"]: outcome for outcome in callback.outcomes.values()}


def test_each_kind_of_failure_is_reported_with_its_own_cause(outcomes):
    assert outcomes[REFUSED].error == "It was started with other settings."
    assert outcomes[BUGGY].error == "KeyError('a missing key')"
    assert "worker process has died" in outcomes[CRASHED].error


def test_a_refused_trial_does_not_count_with_an_earlier_result(outcomes):
    assert outcomes[REFUSED].status == "failed" and outcomes[REFUSED].score("act_f1") is None
