"""The same as `actwise pretrain`, for `ray job submit -- python jobs/pretrain.py`."""

import sys

from actwise.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["pretrain", *sys.argv[1:]]))
