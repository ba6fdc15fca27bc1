"""Clusters on this machine: a private one, and `cluster/local.sh` with Prometheus scraping it."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import urllib.parse
from pathlib import Path

import psutil
import pytest

from tests import jobs

ROOT = Path(__file__).parents[2]


@pytest.fixture
def head():
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # Sockets need short paths.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")}
        environment |= {
            "RAY_TMPDIR": scratch,
            "HOME": scratch,
            "RAY_OVERRIDE_RESOURCES": '{"CPU":1}',
        }
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        environment["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        environment["RAY_metrics_report_interval_ms"] = "2000"  # The job lasts only seconds.
        script = ROOT / "cluster/local.sh"
        ports = [f"--{name}={jobs.free_port()}" for name in ("port", "dashboard-port")]
        subprocess.run([script, "start", *ports], env=environment, check=True, timeout=120)
        leader = psutil.Process(int(Path(scratch, ".ray-head/pid").read_text()))
        try:
            yield Path(scratch), environment, leader
        finally:
            members = leader.children(recursive=True)
            subprocess.run([script, "stop"], env=environment, check=True, timeout=120)
        assert psutil.wait_procs(members, timeout=30)[1] == []


@pytest.mark.large
def test_a_submitted_job_runs_and_answers_every_dashboard_panel(head, bert, corpus):
    scratch, environment, leader = head
    settings = (ROOT / "dashboards/prometheus.yml").read_text().replace("/tmp/", f"{scratch}/")
    (scratch / "prometheus.yml").write_text(settings.replace("10s", "1s"))
    (scratch / "ray-token").symlink_to(scratch / ".ray/auth_token")
    port = jobs.free_port()
    prometheus = [jobs.program("prometheus"), f"--config.file={scratch}/prometheus.yml"]
    prometheus += [f"--web.listen-address=127.0.0.1:{port}", f"--storage.tsdb.path={scratch}/tsdb"]

    def answers(query):
        query = urllib.parse.quote(f"last_over_time(({query.replace('$run', '.+')})[10m:1s])")
        reply = jobs.request("GET", f"http://127.0.0.1:{port}/api/v1/query?query={query}")
        return json.loads(reply)["data"]["result"]

    def is_ready():
        with contextlib.suppress(OSError):
            return jobs.request("GET", f"http://127.0.0.1:{port}/-/ready")

    flags = {"data": corpus, "backbone": bert, "out": scratch / "run", "batch": 8, "steps": 200}
    submit = ["ray", "job", "submit", "--", "python", "jobs/pretrain.py", *jobs.flags(flags)]
    with jobs.server(port, *prometheus):
        # Ray keeps a gauge for two report intervals, so the ingest's need a scraper in place.
        jobs.wait_until(lambda: is_ready() and answers("ray_node_cpu_count"), 90)
        done = subprocess.run(submit, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0 and "Best model" in done.stdout, done.stdout + done.stderr
        boards = [json.loads(f.read_text()) for f in ROOT.glob("dashboards/grafana/*/*.json")]
        queries = [t["expr"] for b in boards for panel in b["panels"] for t in panel["targets"]]
        assert len(queries) > 10
        jobs.wait_until(lambda: answers("ray_actwise_valid"), 30)
        assert [query for query in queries if not answers(query)] == []
        parts = {series["metric"]["part"] for series in answers("ray_actwise_loss")}
    assert parts == {"total", "generation", "selection", "act", "kl", "tag", "state"}

    members = leader.children(recursive=True)
    assert jobs.off_loopback(jobs.sockets(members)) == []
    dashboards = (m for m in members if "dashboard/dashboard.py" in jobs.command_line(m))
    api = min(dashboards, key=psutil.Process.create_time)  # The others are its forks.
    assert Path(api.environ()["HOME"], "ray_bootstrap_config.yaml").exists()
    assert not (scratch / "ray_bootstrap_config.yaml").exists()


def test_a_private_cluster_has_only_the_cores_that_its_driver_may_use():
    program = (
        "import os, ray; from actwise.cluster import connected\n"
        "os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})\n"
        "with connected(): print(ray.cluster_resources()['CPU'])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "1.0"
