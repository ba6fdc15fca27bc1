import os

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", MLFLOW_DISABLE_TELEMETRY="true")
os.environ["RAY_ADDRESS"] = "local"  # Never a cluster that happens to run on this machine.
os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(scope="session")
def cluster():
    from actwise.cluster import connected

    with connected(cpus=2):
        yield
