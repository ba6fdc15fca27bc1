"""`slurm.sbatch` under stand-ins for Slurm's commands, Ray and the job."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import jobs

SCRIPT = Path(__file__).parents[2] / "cluster/slurm.sbatch"
LISTEN = "import socket, time; s = socket.create_server(('127.0.0.1', PORT)); time.sleep(99)"
STUBS = {
    "ray": f'exec {sys.executable} -c "{LISTEN}"',
    "srun": "exec sleep 99",
    "scontrol": "",
    "python": 'if [ "$1" = -c ]; then echo token; exit; fi\nuntil grep -q srun calls; do :; done',
}
TRAINS = '[ "$1" = -c ] || { trap "exit 130" TERM; touch training; while sleep 0.1; do :; done; }'


@pytest.fixture
def sbatch(tmp_path):
    def start(**changed):
        port, folder = str(jobs.free_port()), tmp_path / ".venv/bin"
        folder.mkdir(parents=True)
        for name, body in (STUBS | changed).items():
            stub = f'#!/bin/sh\necho {name} "$@" >>calls\n{body.replace("PORT", port)}\n'
            (folder / name).write_text(stub)
            (folder / name).chmod(0o755)
        (tmp_path / "job").write_text(SCRIPT.read_text().replace("6379", port))
        slurm = {"JOB_NUM_NODES": 2, "CPUS_PER_TASK": 32, "GPUS_ON_NODE": 8, "JOB_ID": 7}
        environment = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
        environment |= {"SLURMD_NODENAME": "first", "HEAD_IP": "127.0.0.1"}
        words = ["bash", "job", "--steps", "5"]
        return subprocess.Popen(words, cwd=tmp_path, env=os.environ | environment)

    return start


def test_every_node_gets_its_cpus_and_the_job_asks_for_every_gpu(sbatch, tmp_path):
    assert sbatch().wait(60) == 0
    calls = (tmp_path / "calls").read_text()
    assert "srun --nodes=1 --ntasks=1 --cpus-per-task=32" in calls
    assert "python jobs/pretrain.py --workers 16 --steps 5" in calls


@pytest.mark.parametrize("failing", ["ray", "srun"])
def test_a_node_that_fails_ends_the_job(sbatch, failing):
    assert sbatch(**{failing: "exit 3", "python": TRAINS}).wait(60) == 1


def test_the_time_limit_stops_the_run_and_queues_it_again(sbatch, tmp_path):
    job = sbatch(python=TRAINS)
    jobs.wait_until((tmp_path / "training").exists, process=job)
    job.send_signal(signal.SIGUSR1)
    job.wait(60)
    assert (tmp_path / "calls").read_text().endswith("scontrol requeue 7\n")
