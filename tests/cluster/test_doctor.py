import json

import pytest

from actwise.cli.main import main
from actwise.launch.doctor import speed_faults
from tests import jobs


def test_planted_faults_are_found_on_their_node_each_with_a_remedy(tmp_path):
    down = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{jobs.free_port()}", "HOME": str(tmp_path)}
    with jobs.started("-m", "tests.cluster.faulty", tmp_path, cwd=jobs.ROOT, **down) as doctor:
        out, err = doctor.communicate(timeout=600)
    assert doctor.returncode == 1, err
    report = json.loads(out.splitlines()[-1])
    (faulty,) = (name for name, node in report["nodes"].items() if node["gpus"])
    found = {f["check"]: f for f in report["failures"] if f["check"] != "speed"}
    assert {check: failure["node"] for check, failure in found.items()} == {
        "mlflow": None,
        **dict.fromkeys(["storage", "gpu", "versions"], faulty),
    }
    assert "deepspeed is 0.1 here" in found["versions"]["problem"]
    assert "driver" in found["gpu"]["problem"] and "--device cpu" in found["gpu"]["remedy"]
    workers = [node for node in report["nodes"].values() if node["cpus"]]
    assert [node["tflops"] > 0 < node["all_reduce_gb_per_second"] for node in workers] == [True] * 2
    assert list(tmp_path.glob("runs/*")) == []


@pytest.mark.parametrize("figure", ["tflops", "all_reduce_gb_per_second"])
def test_the_slow_node_is_named(figure):
    nodes = {"a": {figure: 700}, "b": {figure: 350}, "c": {figure: 660}, "head": {}}
    assert [failure.node for failure in speed_faults(nodes)] == ["b"]


def test_a_gpu_that_is_asked_for_and_absent_gets_one_message(toy_settings, tmp_path, capfd):
    assert main(["pretrain", *jobs.flags(toy_settings), "--device=gpu", f"--out={tmp_path}/a"]) == 2
    assert "A GPU is needed, and this machine has 0" in capfd.readouterr().err
    jobs.train_here(tmp_path / "b", toy_settings)
    assert main(["evaluate", f"--model={tmp_path}/b", "--device=gpu"]) == 2
