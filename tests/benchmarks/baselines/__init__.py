"""What users would run instead of actwise. Each is a script that prints one JSON object."""

from pathlib import Path


def add_flag(parser, name):
    """`--baseline` alone means this folder's script. A path names another with the same output."""
    own = str(Path(__file__).with_name(f"{name}.py"))
    parser.add_argument("--baseline", nargs="?", const=own, help="Also run the baseline script.")
