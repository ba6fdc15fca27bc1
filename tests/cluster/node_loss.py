"""A submitted job loses one of its two worker nodes, with shards and run on S3 and MLflow apart.

    python -m tests.cluster.node_loss        # on loopback, as the tests run it
    sudo unshare --net python -m tests.cluster.node_loss --namespaces

With --namespaces each node has a network namespace, an address and a private folder of its own.
"""

import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import jobs

ROOT = Path(__file__).parents[2]
RAY = Path(sys.executable).with_name("ray")
STEPS = 150
RAY_ON_LOOPBACK = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True  # Or `ray start` refuses to join a cluster on loopback.
services.get_node_ip_address = lambda address=None: "127.0.0.1"
main()
"""


def sh(command):
    subprocess.run(command, shell=True, check=True)


@contextlib.contextmanager
def host(number, private):
    """A namespace on this one's bridge: its address, and the words that run a command in it."""
    name, address = f"actwise-{os.getpid()}-{number}", f"10.77.0.{number + 2}"
    sh(f"ip netns add {name}")
    try:
        sh(f"ip link add veth{number} type veth peer name eth0 netns {name}")
        sh(f"ip link set veth{number} master br0 up")
        for words in ("link set lo up", f"addr add {address}/24 dev eth0", "link set eth0 up"):
            sh(f"ip -n {name} {words}")
        hide = f'mount -t tmpfs none {private} && exec "$@"'
        yield address, ["ip", "netns", "exec", name, "sh", "-c", hide, "-"]
    finally:
        sh(f"ip netns delete {name}")


def scenario(folder, namespaces=False):
    head = "10.77.0.1" if namespaces else "127.0.0.1"
    (private := folder / "private").mkdir()
    if namespaces:
        assert [name for _, name in socket.if_nameindex() if name.startswith("e")] == []
        sh(f"ip link set lo up && ip link add br0 type bridge && ip addr add {head}/24 dev br0")
        sh("ip link set br0 up")
    s3, mlflow, gcs, dashboard = (jobs.free_port() for _ in range(4))
    secret = secrets.token_hex(12)
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(dir="/tmp")
        )  # Sockets need short paths.
        environment = os.environ | {
            "PATH": f"{RAY.parent}:{os.environ['PATH']}",
            "RAY_TMPDIR": scratch,
            "RAY_ADDRESS": f"http://127.0.0.1:{dashboard}",
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int(namespaces)),
            "RAY_health_check_period_ms": "200",  # A dead node is noticed in 1 s, and not in 15.
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_EC2_METADATA_DISABLED": "true",
            "MLFLOW_TRACKING_URI": f"http://someone:{secret}@{head}:{mlflow}",
        }
        bucket = f"s3://test:{secret}@bucket/{{}}?scheme=http&endpoint_override={head}:{s3}&region=us-east-1"
        stack.enter_context(
            jobs.server(s3, sys.executable, "-m", "moto.server", "-H", head, "-p", s3, host=head)
        )
        stack.enter_context(jobs.mlflow_server(folder, mlflow, head))
        jobs.request("PUT", f"http://{head}:{s3}/bucket")

        def start(name, *command, **more):
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            words = list(map(str, command))
            process = subprocess.Popen(
                words, env=environment | more, stdout=log, stderr=log, cwd=ROOT
            )
            stack.callback(jobs.kill_tree, process)
            return process

        def ray_node(name, *command, address, **more):
            flags = [
                "--min-worker-port=0",
                "--max-worker-port=0",
                "--object-store-memory=100000000",
            ]
            flags += [
                "--dashboard-agent-listen-port=0",
                f"--node-ip-address={address}",
            ]
            process = start(name, *command, *flags, RAY_ADDRESS="", **more)
            log = folder / f"{name}.log"
            jobs.wait_until(lambda: "Ray runtime started" in log.read_text(), process=process)
            return process

        ports = (
            f"--port={gcs}",
            f"--dashboard-port={dashboard}",
            f"--ray-client-server-port={jobs.free_port()}",
        )
        ray_node(
            "head", sys.executable, "cluster/head.py", scratch, "--num-cpus=0", *ports, address=head
        )
        nodes = []
        for number in range(2):
            address, inside = (
                stack.enter_context(host(number, private)) if namespaces else (head, [])
            )
            join = [RAY] if namespaces else [sys.executable, "-c", RAY_ON_LOOPBACK]
            join += ["start", f"--address={head}:{gcs}", "--num-cpus=1", "--block"]
            join += [f"--temp-dir={scratch}/{number}"]
            cache = str(folder / f"cache{number}")
            nodes.append(
                ray_node(f"node{number}", *inside, *join, address=address, ACTWISE_CACHE=cache)
            )

        def submit(name, out):
            settings = {"data": jobs.write_corpus(folder / "dialogs.jsonl"), "out": out}
            settings |= {"backbone": jobs.write_bert(folder / "bert"), "batch": 8, "steps": STEPS}
            settings |= {"workers": 2, "min_workers": 1, "checkpoint_every": 20, "lr": 5e-3}
            upload = ["--working-dir=.", "--runtime-env=cluster/runtime-env.yaml"]
            words = ["python", "jobs/pretrain.py", *jobs.flags(settings)]
            return start(name, RAY, "job", "submit", *upload, "--", *words)

        if namespaces:
            assert submit("refused", private / "run").wait(120) != 0
            assert f"it does not see {private}/run" in (folder / "refused.log").read_text()

        from actwise.storage import Location

        run, job = Location.of(bucket.format("run")), submit("job", bucket.format("run"))
        jobs.wait_until((run / "checkpoints/step-000000020/checkpoint.json").exists, 300, job)
        jobs.kill_tree(nodes[0])
        assert job.wait(400) == 0, (folder / "job.log").read_text()

        summary = (run / "summary.json").read_json()
        rows = [json.loads(line) for line in (run / "metrics.jsonl").read().splitlines()]
        steps = list(range(1, STEPS + 1))
        assert [row["step"] for row in rows] == steps
        assert jobs.mlflow_steps(f"http://{head}:{mlflow}") == {summary["mlflow_run_id"]: steps}
        assert summary["workers"] == 1 and rows[0]["restarts"] == 0 < rows[-1]["restarts"]
        assert rows[-1]["loss"] < rows[0]["loss"] / 2
        assert len(list(folder.glob("cache1/shards/*.arrow"))) == 1
        stored = [child.read() for child in run.children() if child.info().is_file]
        assert not any(
            secret.encode() in text for text in [*stored, (folder / "server.db").read_bytes()]
        )
        return {
            "restarts": rows[-1]["restarts"],
            "resumed_at": [r["step"] for r in rows if r["warming_up"]],
        }


if __name__ == "__main__":
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    print(scenario(Path(tempfile.mkdtemp()), "--namespaces" in sys.argv))
