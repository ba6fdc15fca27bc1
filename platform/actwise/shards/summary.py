"""What a shard set holds, from its manifest."""

from typing import Any

from actwise.errors import UserError
from actwise.shards.format import Manifest
from actwise.storage import Location

_LISTED_GROUPS = 6
_LISTED_NAMES = 12


def summarize(location: str | Location) -> dict[str, Any]:
    folder = Location.of(location)
    manifest = Manifest.read(folder)
    if "splits" not in manifest.report:
        raise UserError(
            f"{folder} holds the shards of a fine-tuning run ({manifest.tokenizer}, "
            f"{sum(file.dialogs for file in manifest.files):,} dialogs), which only `actwise "
            "finetune` and `actwise evaluate` read. `inspect` shows those of `actwise ingest`."
        )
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


def reading_notes(manifest: Manifest) -> list[str]:
    """A few lines on how the files were read. Older shards, and a task's, have none."""
    return describe_groups(manifest.report.get("reading", []))


def describe_groups(groups: list[dict[str, Any]]) -> list[str]:
    lines = []
    for group in groups[:_LISTED_GROUPS]:
        others = f" and {group['files'] - 1:,} more" if group["files"] > 1 else ""
        unknown = f"{group['unknown_share']:.1%} unknown tokens"
        worst, share = next(iter(group["unknown_share_by_file"].items()))
        if share >= group["unknown_share"] + 0.001:
            unknown += f" ({share:.1%} in {worst.rpartition('/')[2]})"
        lines.append(
            f"{group['first_file']}{others}: {group['format']}, ordered {group['order']}, {unknown}"
        )
        details = {
            "columns": "; ".join(f"{role} = {name}" for role, name in group["columns"].items()),
            "not read": _listed(group["unread"]),
            "speakers": "; ".join(
                f"{side} = {_listed(names)}" for side, names in group["speakers"].items()
            ),
        }
        lines += [f"  {title}: {text}" for title, text in details.items() if text]
    if rest := groups[_LISTED_GROUPS:]:
        count = sum(group["files"] for group in rest)
        lines.append(f"{count:,} files were read in other ways, which `inspect --json` lists.")
    return lines


def _listed(names: list[str]) -> str:
    more = ", ..." if len(names) > _LISTED_NAMES else ""
    return ", ".join(name[:40] for name in names[:_LISTED_NAMES]) + more
