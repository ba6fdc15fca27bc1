"""A small model-written corpus for trying actwise out."""

from pathlib import Path

SAMPLE = Path(__file__).with_name("sample.jsonl")
