"""`actwise pretrain` on one device in this process, without Ray or MLflow.

python -m tests.benchmarks.here --data SHARDS --out RUN [flags]
"""

import json
import sys

import torch

from actwise.cli.main import parse
from tests import jobs

if __name__ == "__main__":
    config, _ = parse("pretrain", sys.argv[1:])
    listener = jobs.Listener()
    gpu = torch.cuda.is_available()
    summary = jobs.train_here(config.out, config.given(), listener=listener, gpu=gpu)
    print(*listener.said, sep="\n", file=sys.stderr)
    print(json.dumps(summary))
