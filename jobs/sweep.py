"""The same as `actwise sweep`, for `ray job submit -- python jobs/sweep.py`."""

import sys

from actwise.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
