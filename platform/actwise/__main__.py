import sys

from actwise.cli.main import main

sys.exit(main())
