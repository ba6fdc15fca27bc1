"""Ray's own launcher code, on `vm.yaml` and the Dockerfile."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml

CLUSTER = Path(__file__).parents[2] / "cluster"
DOCKERFILE = (CLUSTER / "Dockerfile").read_text().replace("\\\n", " ")
IMAGE_ENV = shlex.split(re.search(r"^ENV (.*)", DOCKERFILE, re.MULTILINE)[1])


def launcher_config(**blanks):
    from ray.autoscaler._private.util import prepare_config, validate_config

    text = (CLUSTER / "vm.yaml").read_text()
    for name, value in blanks.items():
        text = text.replace(name, value)
    validate_config(config := prepare_config(yaml.safe_load(text)))
    return config


class Host:
    """Answers the launcher's commands as a machine with Docker and the image would."""

    def __init__(self):
        self.ssh_user, self.cluster_name, self.commands = "ubuntu", "actwise", []

    def run(self, command, **_):
        self.commands.append(command)
        answers = {
            ".Config.Env": json.dumps(IMAGE_ENV),
            "command -v": "/usr/bin/docker",
            "meminfo": "MemAvailable: 1000000 kB",
        }
        return next((text for words, text in answers.items() if words in command), "").encode()


@pytest.mark.parametrize("as_head", [True, False])
def test_the_container_gets_the_token_storage_and_cards(as_head):
    from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
    from ray.autoscaler._private.command_runner import DockerCommandRunner

    runner = DockerCommandRunner.__new__(DockerCommandRunner)
    docker = launcher_config()["docker"]
    vars(runner).update(ssh_command_runner=(host := Host()), docker_config=docker, home_dir=None)
    vars(runner).update(container_name="actwise", docker_cmd="docker", initialized=False)
    runner.run_init(as_head=as_head, file_mounts={AUTH_TOKEN_REMOTE_PATH: "t"}, sync_run_yet=True)
    (started,) = (command for command in host.commands if command.startswith("docker run"))
    assert ":/home/actwise/.ray/auth_token " in started and "ACTWISE_RUNS=s3://" in started
    assert ("--gpus all" in started) != as_head
    assert ("MLFLOW_TRACKING_URI" in started) == as_head
    assert {"openssh-client", "rsync", "boto3"} <= set(DOCKERFILE.split())


def test_the_launcher_starts_both_kinds_of_machine_on_a_mock_of_aws(monkeypatch, tmp_path):
    import boto3
    import moto
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    monkeypatch.setenv("HOME", str(tmp_path))
    with moto.mock_aws():
        ec2 = boto3.client("ec2", "us-west-2")
        subnet = ec2.describe_subnets()["Subnets"][0]
        group = ec2.create_security_group(GroupName="g", Description="g", VpcId=subnet["VpcId"])
        resources = yaml.safe_load((CLUSTER / "aws.yaml").read_text())["Resources"]
        for name in ("HeadProfile", "WorkerProfile"):
            profile = resources[name]["Properties"]["InstanceProfileName"]
            boto3.client("iam").create_instance_profile(InstanceProfileName=profile)
        blanks = {"SUBNET": subnet["SubnetId"], "GROUP": group["GroupId"]}
        config = AWSNodeProvider.bootstrap_config(launcher_config(**blanks))
        provider = AWSNodeProvider(config["provider"], config["cluster_name"])
        for node_type in config["available_node_types"].values():
            assert node_type["node_config"]["ImageId"].startswith("resolve:ssm:")
            provider.create_node(node_type["node_config"], {}, 1)
        started = [r["Instances"][0] for r in ec2.describe_instances()["Reservations"]]
    assert [machine["InstanceType"] for machine in started] == ["m6i.2xlarge", "p5.48xlarge"]
    assert {machine["SubnetId"] for machine in started} == {subnet["SubnetId"]}
    (policy,) = resources["HeadRole"]["Properties"]["Policies"]
    passed = policy["PolicyDocument"]["Statement"][0]
    assert passed["Action"] == "iam:PassRole" and "WorkerRole" in str(passed["Resource"])
