"""What a shard set holds, from its manifest."""

from __future__ import annotations

from typing import Any

from actwise.shards.format import Manifest
from actwise.storage import Location


def summarize(location: str | Location) -> dict[str, Any]:
    folder = Location.of(location)
    manifest = Manifest.read(folder)
    report = {name: value for name, value in manifest.report.items() if name != "request"}
    splits = report["splits"]
    return {
        "shards": str(folder),
        **{name: sum(counts[name] for counts in splits.values()) for name in splits["train"]},
        **report,
        "tokenizer": manifest.tokenizer,
        "bytes": sum(file.size for file in manifest.files),
        "fingerprint": manifest.fingerprint,
    }
