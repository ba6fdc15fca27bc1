"""A toy backbone and corpus, and ways to run whole jobs on them."""

import contextlib
import ipaddress
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from unittest import mock

import psutil
import pytest

from actwise.engine.job import Supervisor
from actwise.startup import long_lived_imports
from tests import shop

ROOT = Path(__file__).parents[1]
THINGS = ["train", "hotel", "taxi", "table", "ticket", "room", "bus", "flight"]
DAYS = ["monday", "tuesday", "friday", "sunday", "today", "tomorrow"]
EXCHANGES = [
    ("i need a {thing}", "which day for the {thing} ?", "request"),
    ("for {day} please", "booked for {day}", "notify_success"),
    ("is there a {thing} {day} ?", "there is no {thing} {day}", "notify_failure"),
    ("thanks for the {thing}", "goodbye", "bye"),
]


def write_corpus(path, dialogs=240, grounded=False):
    rng = random.Random(0)
    with Path(path).open("w") as file:
        for number in range(dialogs):
            messages = []
            for asked, answer, act in rng.choices(EXCHANGES, k=rng.randint(2, 5)):
                words = {"thing": rng.choice(THINGS), "day": rng.choice(DAYS)}
                state = {name: word for name, word in words.items() if name in asked}
                reply = {"role": "assistant", "content": answer.format(**words)}
                messages.append({"role": "user", "content": asked.format(**words)})
                messages.append(reply | ({"acts": [act], "state": state} if number % 3 else {}))
            record = {"id": str(number), "messages": messages}
            if grounded:
                record["persona"] = [
                    f"i need a {thing}" for thing in rng.sample(THINGS, number % 3)
                ]
                record["knowledge"] = [f"booked for {day}" for day in rng.sample(DAYS, number % 4)]
            print(json.dumps(record), file=file)
    return str(path)


def write_bert(folder):
    import torch
    import transformers

    words = {word for *texts, _ in EXCHANGES for text in texts for word in text.split()}
    words |= {*shop.WORDS}
    words -= {*THINGS, *DAYS}
    special = ["[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    vocabulary = {word: n for n, word in enumerate([*special, *sorted(words), *THINGS, *DAYS])}
    transformers.BertTokenizer(vocabulary).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 45, "num_hidden_layers": 2}
    config = transformers.BertConfig(vocab_size=len(vocabulary), num_attention_heads=2, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    return str(folder)


def write_gpt2(folder, corpora):
    """A byte-level tokenizer that is trained on the files' text, and random weights."""
    import tokenizers
    import torch
    import transformers

    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train(
        list(map(str, corpora)), 420, show_progress=False, special_tokens=["<|endoftext|>"]
    )
    tokenizer.save(f"{folder}/tokenizer.json")
    torch.manual_seed(0)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=tokenizer.get_vocab_size(), **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return str(folder)


class Listener(Supervisor):
    """A supervisor for a loop that runs without a driver. It can ask for a stop after a step."""

    def __init__(self, stop_after=None):
        self.said, self.steps, self.stop_after = [], 0, stop_after

    def say(self, text):
        self.said.append(text)

    def stop_requested(self):
        self.steps += 1
        return self.steps == self.stop_after


@contextlib.contextmanager
def prepared(out, *settings):
    from actwise.lease import lease
    from actwise.storage import Location
    from actwise.training.config import FinetuneConfig, PretrainConfig
    from actwise.training.preparation.job import prepare, stage_backbone
    from actwise.training.pretrain import recorded
    from actwise.training.watcher import Watcher

    kind = FinetuneConfig if any("task" in part for part in settings) else PretrainConfig
    config, run = kind.parse(*settings), Location.of(out)
    with lease(run) as owner:
        job = prepare(config, run, owner, Watcher())
        recorded(job)
        stage_backbone(job)
        yield job


def train_here(out, *settings, listener=None, gpu=False):
    """The real loop and DeepSpeed, on one rank in this process."""
    with long_lived_imports():
        from actwise.engine.loop import train
    from actwise.engine.process_group import join_process_group

    with prepared(out, *settings) as job:
        return train(
            job, join_process_group(device_index=0 if gpu else None), listener or Listener()
        )


def shards_of(job):
    from actwise.shards.reading import Shards

    return Shards(job.shards)


def poisoned_by(labels):
    """Make the gradient of each micro-batch that has a labelled example NaN."""
    from actwise.recipes.galaxy.recipe import Galaxy

    sums = Galaxy.sums

    def poisoned(model, states, targets):
        found = sums(model, states, targets)
        bad = labels and model.training and targets.acts.any()
        return found | {"act": found["act"] * (float("nan") if bad else 1)}

    return mock.patch.object(Galaxy, "sums", poisoned)


def last_weights(run):
    from actwise.inference.loading import read_weights
    from actwise.storage import Location

    last = max(Path(run).glob("checkpoints/*/checkpoint.json"))
    return read_weights(Location.of(last.parent))


def rows(run):
    file = Path(run, "metrics.jsonl")
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def flags(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


@contextlib.contextmanager
def started(*words, cwd=None, **environment):
    """A Python process, which is ended with all that it started when the block is left."""
    process = subprocess.Popen(
        [sys.executable, *map(str, words)],
        cwd=cwd,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        kill_tree(process)
        process.communicate()


def kill_tree(process):
    if process.poll() is None:
        for member in [psutil.Process(process.pid), *descendants(process)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def command_line(member):
    try:
        return " ".join(member.cmdline())
    except psutil.NoSuchProcess:
        return ""


def train_workers(members):
    return [member for member in members if "ray::RayTrainWorker" in command_line(member)]


def wait_until(condition, seconds=180, process=None):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def listens(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def mlflow_steps(uri, key="loss"):
    """Each MLflow run's logged steps, by run id."""
    from actwise.tracking.client import open_client

    client, experiment = open_client(uri, "actwise")
    ids = [run.info.run_id for run in client.search_runs([experiment])]
    return {
        run: sorted(metric.step for metric in client.get_metric_history(run, key)) for run in ids
    }


@contextlib.contextmanager
def server(port, *words, host="127.0.0.1", cwd=None, **environment):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(
        list(map(str, words)), cwd=cwd, env=os.environ | environment, **quiet
    )
    try:
        wait_until(lambda: listens(port, host), process=process)
        yield process
    finally:
        kill_tree(process)
        process.wait()


def mlflow_server(folder, port, host="127.0.0.1"):
    words = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        host,
        "--port",
        port,
        "--workers",
        1,
    ]
    words += ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    return server(port, *words, host=host, cwd=folder, MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false")


def request(method, url):
    with urllib.request.urlopen(urllib.request.Request(url, method=method), timeout=30) as response:
        return response.read()


def program(name):
    """The path of a tool that `.ci/run` installs. Elsewhere, a test that needs it is skipped."""
    found = shutil.which(name, path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if not found and not os.environ.get("CI"):
        pytest.skip(f"needs {name}")
    assert found, name
    return found


def sockets(members):
    pids = {member.pid for member in members}
    return [found for found in psutil.net_connections() if found.pid in pids]


def off_loopback(found):
    ends = [end for socket in found for end in (socket.laddr, socket.raddr) if end]
    return [
        end for end in ends if not ipaddress.ip_address(end.ip.removeprefix("::ffff:")).is_loopback
    ]
