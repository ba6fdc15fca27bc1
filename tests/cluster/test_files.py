"""Each deployment file against its own schema or linter. `.ci/run` installs the linters."""

import subprocess
from pathlib import Path

import pytest
import yaml

from actwise.cli.main import parse
from tests import jobs

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"


def lint(program, *files):
    done = subprocess.run([jobs.program(program), *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def load(name):
    return yaml.safe_load((CLUSTER / name).read_text())


def test_shell_scripts():
    lint("shellcheck", CLUSTER / "local.sh", CLUSTER / "slurm.sbatch", ROOT / ".ci/run")


def test_dockerfile():
    lint("hadolint", CLUSTER / "Dockerfile")


def test_kubernetes_objects_and_ray_pod_templates(tmp_path):
    spec = load("kuberay/raycluster.yaml")["spec"]
    pods = [
        {
            "apiVersion": "v1",
            "kind": "PodTemplate",
            "metadata": {"name": "ray"},
            "template": g["template"],
        }
        for g in (spec["headGroupSpec"], *spec["workerGroupSpecs"])
    ]
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(pods))
    plain = [CLUSTER / "kuberay" / name for name in ("storage.yaml", "mlflow.yaml")]
    lint("kubernetes-validate", "--strict", tmp_path / "pods.yaml", *plain)


def test_the_ray_job_retries_cleans_up_and_uses_the_same_authenticated_cluster():
    import ray

    job, spec = load("kuberay/rayjob.yaml")["spec"], load("kuberay/raycluster.yaml")["spec"]
    assert job["rayClusterSpec"] == spec
    assert job["backoffLimit"] > 0 and job["shutdownAfterJobFinishes"]
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    flags = job["entrypoint"].replace("/opt/actwise", str(ROOT)).split()[2:]
    assert parse("pretrain", flags)[0].preset == "base"


def test_runtime_environment():
    from ray.runtime_env import RuntimeEnv

    assert set(RuntimeEnv(**load("runtime-env.yaml"))) <= RuntimeEnv.known_fields


@pytest.mark.parametrize(
    "config", sorted((ROOT / "jobs/configs").rglob("*.yaml")), ids=lambda p: p.stem
)
def test_shipped_configs_parse(config):
    command = "finetune" if config.parent.name == "finetune" else "pretrain"
    assert parse(command, ["--config", str(config), "--data", "x"])[0].model_fields_set > {"data"}
