"""What a sweep's trials say: the best setting, whether it stands out, and the labels needed."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy import stats

from actwise.sweeps.space import Point, Trial, short

RATIO = "labeled_ratio"
_ENOUGH = 0.95


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    status: str
    """finished, stopped or failed"""
    error: str | None
    summary: dict[str, Any]
    curve: list[dict[str, Any]]
    """The lines of its metrics that have a validation."""
    seconds: float
    """How long this sweep gave it, which is little if an earlier one had finished it."""


@dataclass(frozen=True)
class Setting:
    """The finished trials of one point."""

    point: Point
    runs: list[Outcome]

    def label(self, *without: str) -> str:
        return ", ".join(f"{k}={short(v)}" for k, v in self.point.items() if k not in without)

    def by_seed(self, figure: str) -> dict[int, float]:
        found = {run.trial.config.seed: run.summary.get(f"valid/{figure}") for run in self.runs}
        return {seed: value for seed, value in found.items() if value is not None}

    def mean(self, figure: str) -> float | None:
        values = self.by_seed(figure).values()
        return statistics.mean(values) if values else None

    def spread(self, figure: str) -> float | None:
        """The standard deviation over seeds."""
        values = self.by_seed(figure).values()
        return statistics.stdev(values) if len(values) > 1 else None

    def shown(self, figure: str) -> str:
        mean, spread = self.mean(figure), self.spread(figure)
        return (
            "" if mean is None else f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}")
        )


def rank(outcomes: Sequence[Outcome], figure: str) -> list[Setting]:
    """Best first. A setting that lost seeds to ASHA or a failure comes after those that kept
    them, since its mean is of its luckiest ones."""
    groups: dict[str, Setting] = {}
    for outcome in outcomes:
        if outcome.summary.get(f"valid/{figure}") is not None:
            point = outcome.trial.point
            groups.setdefault(repr(point), Setting(point, [])).runs.append(outcome)
    return sorted(
        groups.values(),
        key=lambda s: (-len(s.runs), s.runs[0].trial.config.error(s.mean(figure) or 0.0)),
    )


def verdicts(ranked: Sequence[Setting], figure: str) -> list[str]:
    if not ranked:
        return ["No trial finished."]
    lines = [f"Best: {_against_next(ranked, figure)}"]
    ratios = sorted({s.point[RATIO] for s in ranked if RATIO in s.point})
    groups = {ratio: [s for s in ranked if s.point[RATIO] == ratio] for ratio in ratios}
    if len(ratios) > 1:
        lines += [
            f"At {RATIO}={short(ratio)}: {_against_next(group, figure, RATIO)}"
            for ratio, group in groups.items()
            if len(group) > 1
        ]
        measure = label_figure(figure)
        f1 = {ratio: group[0].mean(measure) or 0.0 for ratio, group in groups.items()}
        if most := f1[ratios[-1]]:
            shares = ", ".join(f"{f1[r] / most:.0%} at {short(r)}" for r in ratios[:-1])
            enough = next(ratio for ratio in ratios if f1[ratio] >= _ENOUGH * most)
            lines.append(
                f"Labels: {measure} is {shares}, against {RATIO}={short(ratios[-1])}. "
                f"The smallest ratio tried that reaches {_ENOUGH:.0%} is {short(enough)}."
            )
    return lines


def label_figure(figure: str) -> str:
    """What tells how much the labels are worth."""
    return figure if figure == "combined" else "act_f1"


def _against_next(ranked: Sequence[Setting], figure: str, *without: str) -> str:
    best = ranked[0]
    text = f"{best.label(*without)}, with {figure} {best.shown(figure)}."
    if len(ranked) == 1:
        return text
    ours, theirs = best.by_seed(figure), ranked[1].by_seed(figure)
    gaps = [ours[seed] - theirs[seed] for seed in ours.keys() & theirs.keys()]
    text += f" Next is {ranked[1].label(*without)}, with {ranked[1].shown(figure)}"
    if len(gaps) < 2:
        return f"{text}. One seed cannot tell that from noise: add --seeds 3."
    margin = stats.t.ppf(0.975, len(gaps) - 1) * statistics.stdev(gaps) / len(gaps) ** 0.5
    side = "beyond" if abs(statistics.mean(gaps)) > margin else "within"
    return f"{text}: the difference is {side} the noise (paired 95% interval ± {margin:.3f})."
