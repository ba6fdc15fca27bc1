"""The same as `actwise finetune`, for `ray job submit -- python jobs/finetune.py`."""

import sys

from actwise.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["finetune", *sys.argv[1:]]))
