"""How a tagger's and a task's scores are worded."""

from collections.abc import Mapping
from typing import Any

from actwise.evaluation.metrics import describe

_GAPS = {
    "missing_dialogs": "Dialogs with no prediction, counted as failed",
    "missing_turns": "Dialogs with too few turns, the others counted as empty",
    "extra_turns": "Dialogs with too many turns, the others ignored",
    "unknown_dialogs": "Predicted dialogs that are not in this split, ignored",
}


def tagger_summary(report: Mapping[str, Any]) -> list[str]:
    return [
        f"The tagger's F1 on {metrics['turns']:,} held-out {side} turns: {_f1(metrics)}"
        for side, metrics in report.items()
    ]


def tagger_report(report: Mapping[str, Any]) -> str:
    lines = []
    for summary, metrics in zip(tagger_summary(report), report.values()):
        lines += ["", summary]
        lines += [
            f"  {act:20}{_f1(f)}  {f['turns']:6,} turns" for act, f in metrics["acts"].items()
        ]
        lines += [
            "  {true} was tagged {tagged} in {turns:,} turns".format(**confusion)
            for confusion in metrics["confusions"]
        ]
        bins = (
            f"{b['probability']:.0%} is right {b['accuracy']:.0%}" for b in metrics["calibration"]
        )
        lines.append(f"  Calibration error {metrics['calibration_error']:.3f}: {', '.join(bins)}")
    return "\n".join(lines)


def _f1(metrics: Mapping[str, Any]) -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(metrics["f1"], *metrics["interval"])


def task_report(report: Mapping[str, Any]) -> str:
    lines = [f"{report['dialogs']:,} {report['split']} dialogs, {report['scorer']} scorer:"]
    lines.append(describe(report))
    for name in (key.removeprefix("inform/") for key in report if key.startswith("inform/")):
        rates = report[f"inform/{name}"], report[f"success/{name}"]
        lines.append("  {:12}Inform {:5.1f}  Success {:5.1f}".format(name, *rates))
    for gap, wording in _GAPS.items():
        if ids := list(report[gap]):
            lines.append(f"{wording}: {len(ids)} ({', '.join(ids[:3])}{', ...' * (len(ids) > 3)})")
    return "\n".join([*lines, *report["notes"]])
