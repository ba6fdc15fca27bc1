"""Replies a second from `actwise serve`, beside `transformers serve` on the same model's export.

python -m tests.benchmarks.serving RUN DIALOGS.jsonl [--baseline] [--soak_minutes 10]

Each client takes the user's part in dialogs of its own, and sends the growing history.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import aiohttp

from actwise.convert.export import export
from tests import jobs

TURNS, MAX_TOKENS = 4, 32


async def converse(session, url, model, dialogs, deadline):
    """The number of replies. Any failed request ends the benchmark."""
    count = 0
    for texts in dialogs:
        messages = []
        for text in texts[:TURNS]:
            if time.perf_counter() > deadline:
                return count
            messages.append({"role": "user", "content": text})
            body = {"model": model, "messages": messages, "max_tokens": MAX_TOKENS}
            async with session.post(url, json=body | {"temperature": 0}) as response:
                content = (await response.json())["choices"][0]["message"]["content"]
            messages.append({"role": "assistant", "content": content})
            count += 1


async def rate(port, model, dialogs, clients, seconds):
    url, began = f"http://127.0.0.1:{port}/v1/chat/completions", time.perf_counter()
    timeout = aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(raise_for_status=True, timeout=timeout) as session:
        talks = (converse(session, url, model, dialogs, began + seconds) for _ in range(clients))
        return sum(await asyncio.gather(*talks)) / (time.perf_counter() - began)


@contextlib.contextmanager
def measured(name, words, model, dialogs, seconds):
    port = jobs.free_port()
    with jobs.server(port, *words, "--port", port) as process:

        def load(clients, seconds):
            return asyncio.run(rate(port, model, dialogs, clients, seconds))

        def is_ready():
            with contextlib.suppress(aiohttp.ClientError):
                return load(1, 1)

        jobs.wait_until(is_ready, process=process)
        rates = [f"{load(clients, seconds):.2f} with {clients}" for clients in (1, 32)]
        print(f"{name}: replies/s {', '.join(rates)}", flush=True)
        yield load, process


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("dialogs", type=Path)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--baseline", action="store_true")
    parser.add_argument("--soak_minutes", type=int, default=0)
    args = parser.parse_args()
    records = map(json.loads, args.dialogs.read_text("utf-8").splitlines())
    texts = [[m["content"] for m in r["messages"] if m["role"] == "user"] for r in records]
    words = sys.executable, "-m", "actwise", "serve", "--model", args.run
    with measured("actwise", words, "", itertools.cycle(texts), args.seconds) as (load, process):
        for minute in range(1, args.soak_minutes + 1):
            speed = load(32, 60)
            memory = sum(member.memory_full_info().pss for member in jobs.descendants(process))
            print(f"Minute {minute}: {speed:.2f} replies/s, {memory / 1e9:.2f} GB", flush=True)
    if not args.baseline:
        return
    with tempfile.TemporaryDirectory() as folder:
        export(args.run, model := f"{folder}/model")
        program = Path(sys.executable).with_name("transformers")
        for flags in ([], ["--continuous-batching"]):
            words = program, "serve", model, "--host", "127.0.0.1", *flags
            name = " ".join(["transformers", *flags])
            with measured(name, words, model, itertools.cycle(texts), args.seconds):
                pass


if __name__ == "__main__":
    main()
