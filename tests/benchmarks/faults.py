"""Kills one run again and again, fills its disk and stops MLflow, then checks that nothing is lost.

    sudo python -m tests.benchmarks.faults --kills 30    # root, to mount a small disk

It ends by itself: every wait has a limit, and only processes that it started are killed.
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
from torch.testing import assert_close

from tests import jobs


def unpublished(run):
    """Whether a checkpoint is being written."""
    newest = max(run.glob("checkpoints/step-*"), default=None)
    return newest is not None and not (newest / "checkpoint.json").exists()


def fill(disk):
    with contextlib.suppress(OSError), (disk / "filler").open("wb", 0) as filler:
        while filler.write(bytes(4096)):
            pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, done, port = random.Random(args.seed), Counter(), jobs.free_port()
    os.environ.update(RAY_ADDRESS="local", MLFLOW_DISABLE_TELEMETRY="true")
    os.environ["RAY_OVERRIDE_RESOURCES"] = '{"CPU": 1}'  # The other core runs MLflow.
    uri, steps = f"http://127.0.0.1:{port}", 30 * args.kills + 200

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (disk := folder / "disk").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "none", disk], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", disk])
        settings = {"data": jobs.write_corpus(folder / "dialogs.jsonl"), "batch": 8, "steps": steps}
        settings |= {"backbone": jobs.write_bert(folder / "bert"), "checkpoint_every": 5}
        command = ["-m", "actwise", "pretrain", *jobs.flags(settings), "--restarts=30", "--json"]
        run = disk / "run"

        def start():
            started = jobs.started(*command, f"--out={run}", cwd=folder, MLFLOW_TRACKING_URI=uri)
            return stack.enter_context(started)

        def training(job, more_steps):
            since = time.time()
            jobs.wait_until(
                lambda: sum(row["time"] > since for row in jobs.rows(run)) >= more_steps, 300, job
            )

        unbroken = stack.enter_context(jobs.started(*command, "--out=unbroken", cwd=folder))
        assert unbroken.wait(600) == 0
        mlflow = stack.enter_context(contextlib.ExitStack())
        mlflow.enter_context(jobs.mlflow_server(folder, port))
        job = start()
        for kill in range(args.kills):
            training(job, rng.randint(2, 20))
            if kill == args.kills // 3:
                mlflow.close()
            if kill == args.kills // 2:
                mlflow.enter_context(jobs.mlflow_server(folder, port))
                done["MLflow outages"] += 1
            members = [psutil.Process(job.pid), *jobs.descendants(job)]
            workers = jobs.train_workers(members)
            victim = rng.choice(["worker", "worker", "worker", "driver", "everything"])
            deadline = time.monotonic() + 2 * (rng.random() < 0.4)
            while time.monotonic() < deadline and not unpublished(run):
                pass
            for process in {"worker": workers, "driver": members[:1]}.get(
                victim, workers + members
            ):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            done[f"kills of {victim}"] += 1
            done["kills that left a checkpoint half written"] += unpublished(run)
            if victim != "worker":
                job.wait()
                job = start()
            print(f"kill {kill + 1}: {victim}, at step {len(jobs.rows(run))}", flush=True)

        training(job, 5)
        fill(disk)
        _, message = job.communicate(timeout=300)
        assert job.returncode == 2 and "is full" in message, message
        done["full disks"] += 1
        (disk / "filler").unlink()
        out, message = (job := start()).communicate(timeout=600)
        assert job.returncode == 0, message

        every_step = list(range(1, steps + 1))
        assert_close(jobs.last_weights(run), jobs.last_weights(folder / "unbroken"), atol=0, rtol=0)
        assert [row["step"] for row in jobs.rows(run)] == every_step
        assert jobs.mlflow_steps(uri) == {json.loads(out)["mlflow_run_id"]: every_step}
    print(
        json.dumps(done | Counter(steps=steps)), "The run ended bit-identical to an unbroken one."
    )


if __name__ == "__main__":
    main()
