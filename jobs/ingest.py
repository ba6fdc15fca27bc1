"""The same as `actwise ingest`, for `ray job submit -- python jobs/ingest.py`."""

import sys

from actwise.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["ingest", *sys.argv[1:]]))
