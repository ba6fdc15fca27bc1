import pytest

from actwise import lease as leases
from actwise.errors import UserError
from actwise.storage import Location
from tests import jobs

HOLD = """
import sys, time
from actwise.storage import Location
from actwise.lease import lease
with lease(Location.of(sys.argv[1])):
    print(flush=True)
    time.sleep(60)
"""


def test_a_live_job_keeps_its_run_and_a_killed_one_does_not(tmp_path, monkeypatch):
    run = Location.of(tmp_path)
    with jobs.started("-c", HOLD, tmp_path) as holder:
        holder.stdout.readline()
        with pytest.raises(UserError, match=f"process {holder.pid}"), leases.lease(run):
            pass
    monkeypatch.setattr(leases, "_DEAD_AFTER_SECONDS", 1e9)  # So it must not wait to find out.
    with leases.lease(run) as owner:
        leases.check_owner(run, owner)
    assert not list(tmp_path.iterdir())


def test_a_silent_job_on_another_host_is_replaced_and_fenced_off(tmp_path, monkeypatch):
    run = Location.of(tmp_path)
    (run / leases.LEASE).write_json({"owner": "old", "host": ["elsewhere", ""], "pid": 1})
    monkeypatch.setattr(leases, "_DEAD_AFTER_SECONDS", 0.5)
    with leases.lease(run), pytest.raises(UserError, match="taken over"):
        leases.check_owner(run, "old")
