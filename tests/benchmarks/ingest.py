"""Times the whole `actwise ingest` command on a generated corpus, and prints JSON lines.

    python -m tests.benchmarks.ingest TOPICAL_CHAT --utterances 10000000 --baseline

Memory is the peak proportional set size of the command and all of Ray's processes together.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.benchmarks import baselines
from tests.benchmarks.ingest_corpus import FORMATS, write


def measure(source, out):
    command = [Path(sys.executable).with_name("actwise"), "ingest", source, "--out", out, "--json"]
    start, peak = time.perf_counter(), 0
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        while True:
            with suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=1)
                break
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
    seconds, summary = time.perf_counter() - start, json.loads(output)
    return {
        "utterances": summary["utterances"],
        "seconds": round(seconds, 1),
        "utterances_per_second": round(summary["utterances"] / seconds),
        "peak_gb": round(peak / 1e9, 2),
        "tokens": summary["tokens"],
        "bytes": summary["bytes"],
        "share_of_size_limit": round(
            summary["bytes"] / (2.5 * summary["tokens"] + 12 * summary["utterances"]), 3
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topical_chat", type=Path, help="The folder of its *.json.gz files.")
    parser.add_argument("--utterances", type=int, default=10_000_000)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=["messages"])
    parser.add_argument("--many", action="store_true", help="Many files instead of one.")
    baselines.add_flag(parser, "ingest")
    parser.add_argument("--keep", type=Path, help="Where to leave the shards of the last format.")
    args = parser.parse_args()
    for format in args.formats:
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            source = write(args.topical_chat, folder / "corpus", args.utterances, format, args.many)
            result = {"format": format} | measure(source, folder / "shards")
            if args.baseline and format == "messages":
                command = [sys.executable, args.baseline, source]
                speed = json.loads(subprocess.check_output(command))["utterances_per_second"]
                ratio = round(result["utterances_per_second"] / speed, 2)
                result |= {"baseline_per_second": round(speed), "ratio": ratio}
            if args.keep and format == args.formats[-1]:
                shutil.move(folder / "shards", args.keep)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
