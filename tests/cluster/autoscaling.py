"""Jobs on Ray's fake autoscaling cluster, whose nodes each pretend to have two GPUs.

    python -m tests.cluster.autoscaling FOLDER SHARDS BACKBONE

In place of training, each rank notes the card that it was given. It prints what was seen.
"""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests import jobs

ROOT = Path(__file__).parents[2]
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
COMMANDS = [
    f"{kind}_commands"
    for kind in ("initialization", "setup", "head_setup", "worker_setup", "worker_start_ray")
]
NODE = {"resources": {"CPU": 2, "GPU": 2, "object_store_memory": 1 << 27}, "node_config": {}}


@contextlib.contextmanager
def autoscaling_cluster():
    """As Ray's `AutoscalingCluster`, which would also stop every other Ray on the machine."""
    port = jobs.free_port()
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # Sockets need short paths.
        head_id = "f" * 51 + "0" * 5
        # As an external provider, since Ray's wheel lacks the defaults of its own name for it.
        provider = {"type": "external", "module": PROVIDER, "gcs_address": f"127.0.0.1:{port}"}
        provider |= {"use_node_id_as_ip": True, "launch_multiple": True, "head_node_id": head_id}
        provider |= {"disable_node_updaters": True, "disable_launch_config_check": True}
        head = {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}
        types = {"ray.head.default": head, "gpu": NODE | {"min_workers": 0, "max_workers": 2}}
        config = {"cluster_name": "fake", "provider": provider, "available_node_types": types}
        config |= {"head_node_type": "ray.head.default", "max_workers": 2, "auth": {}}
        config |= {"file_mounts": {}, "cluster_synced_files": [], **dict.fromkeys(COMMANDS, ())}
        Path(scratch, "config.yaml").write_text(json.dumps(config))
        os.environ.update(
            RAY_TMPDIR=scratch,
            RAY_AUTH_TOKEN=secrets.token_hex(16),
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_ADDRESS=f"127.0.0.1:{port}",
            RAY_health_check_period_ms="500",
            RAY_enable_metrics_collection="0",
        )
        fake = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_ADDRESS": ""}
        fake |= {"RAY_enable_autoscaler_v2": "1", "RAY_NODE_TYPE_NAME": "ray.head.default"}
        fake |= dict.fromkeys(
            ["RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"], head_id
        )
        flags = [f"--port={port}", "--num-cpus=0", f"--autoscaling-config={scratch}/config.yaml"]
        flags += ["--include-dashboard=false", f"--object-store-memory={1 << 27}"]
        flags += [f"--ray-client-server-port={jobs.free_port()}", "--min-worker-port=0"]
        flags += ["--max-worker-port=0"]
        with (log := Path(scratch, "log")).open("w") as output:
            words = [sys.executable, ROOT / "cluster/head.py", scratch, *flags]
            head = subprocess.Popen(words, env=os.environ | fake, stdout=output, stderr=output)
        try:
            jobs.wait_until(lambda: "Ray runtime started" in log.read_text(), process=head)
            yield head
        finally:
            jobs.kill_tree(head)


def note_card(cards):
    """Stands in for a rank's training."""
    import ray.train

    from actwise.launch.worker import card_index

    card = os.environ["CUDA_VISIBLE_DEVICES"].split(",")[card_index()]
    ranks, node = ray.train.get_context().get_world_size(), ray.get_runtime_context().get_node_id()
    with cards.open("a") as file:
        print(json.dumps([ranks, node, card]), file=file)
    time.sleep(600)


def kill_node(head, node_id):
    for member in jobs.descendants(head):
        if f"--node_id={node_id}" in jobs.command_line(member):
            for process in (*member.children(recursive=True), member):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def scenario(head, folder, shards, backbone):
    from actwise.launch import driver
    from actwise.launch.capacity import capacity, obtain
    from actwise.launch.placement import place

    said, seen = [], {"gpus_at_first": capacity("GPU")}
    seen["from_zero"] = str(place(None, None, said.append)), said[0]
    said.clear()
    seen["more_than_are_up"] = str(placement := place(None, 3, said.append)), said[0]
    seen["too_many"] = obtain(5, "GPU", said.append, is_optional=True)
    seen["on_request"] = str(place("cpu", None, said.append))

    cards, driver._SECONDS_BEFORE_GROWING = Path(folder, "cards.jsonl"), 1
    cards.touch()

    def runs_on(workers):
        def starts():
            assert not fitting.done(), fitting.result()
            last = list(map(json.loads, cards.read_text().splitlines()))[-workers:]
            return [ranks for ranks, *_ in last] == [workers] * workers and last

        return [(node, card) for _, node, card in jobs.wait_until(starts, 300)]

    with jobs.prepared(Path(folder, "run"), {"data": shards, "backbone": backbone}) as job:
        os.environ["RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S"] = "5"
        trainer = driver.ray_trainer(lambda: note_card(cards), job, placement, min_workers=2)
        fitting = driver.in_background(trainer.fit)
        seen["whole"] = runs_on(3)
        nodes = [node for node, _ in seen["whole"]]
        (monitor,) = (m for m in jobs.descendants(head) if "v2/monitor.py" in jobs.command_line(m))
        monitor.suspend()  # So that the lost node's successor starts late.
        kill_node(head, min(nodes, key=nodes.count))
        seen["shrunk"] = runs_on(2)
        monitor.resume()
        seen["regrown"] = runs_on(3)
    return seen


if __name__ == "__main__":
    with autoscaling_cluster() as head:
        from actwise.cluster import connected

        with connected():
            print(json.dumps(scenario(head, *sys.argv[1:])), flush=True)
            jobs.kill_tree(head)
            os._exit(0)  # The trainer's thread would connect again.
