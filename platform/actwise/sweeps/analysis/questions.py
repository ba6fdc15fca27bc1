"""A sweep's answers to three questions: do the logs help, which KL weight, and more labels?"""

import math
from collections.abc import Sequence

from actwise.sweeps.analysis import noise
from actwise.sweeps.analysis.findings import described, has_winner, label_metric
from actwise.sweeps.analysis.results import Setting
from actwise.sweeps.space import RATIO, WITHOUT_LOGS, short

_KL = "loss.kl"


def answers(ranked: Sequence[Setting], metric: str) -> list[str]:
    """Those that this sweep's trials bear on."""
    controls = [setting for setting in ranked if WITHOUT_LOGS in setting.point]
    others = [setting for setting in ranked if WITHOUT_LOGS not in setting.point]
    if not (others and has_winner(ranked, metric)):
        return []
    best_by_ratio = {s.point[RATIO]: s for s in reversed(others) if RATIO in s.point}
    controls.sort(key=lambda control: control.point.get(RATIO, 0))
    return [
        *(_logs_verdict(control, others, metric) for control in controls),
        *_kl_verdict(others, metric),
        *_doubling_verdict(best_by_ratio, label_metric(metric)),
    ]


def _logs_verdict(control: Setting, ranked: Sequence[Setting], metric: str) -> str:
    """Against the same settings with logs, so that the best of many is not set against one."""
    alike = (s for s in ranked if s.point.items() <= control.point.items())
    where = f" at {RATIO}={short(control.point[RATIO])}" if RATIO in control.point else ""
    if (same := next(alike, None)) is None:
        return f"Do the logs help{where}? The trials with them did not finish."
    scores = (
        f"{metric} is {described(same, metric)} with them and {described(control, metric)} without"
    )
    if not noise.lead(same, control, metric):
        return f"Do the logs help{where}? One seed cannot tell: {scores}. Add --seeds 3."
    answer = "Not beyond the noise"
    if _is_ahead(same, control, metric):
        answer = "Yes"
    elif _is_ahead(control, same, metric):
        answer = "No, they hurt"
    return f"Do the logs help{where}? {answer}: {scores}."


def _kl_verdict(ranked: Sequence[Setting], metric: str) -> list[str]:
    """Among the settings that differ from the best in the KL weight alone."""
    best = ranked[0]
    rivals = [s for s in ranked[1:] if _KL in s.point and s.label(_KL) == best.label(_KL)]
    if not rivals:
        return []
    level = [s for s in rivals if not _is_ahead(best, s, metric)]
    if not level:
        return [
            f"Which KL weight? {short(best.point[_KL])}, which beats the others beyond the noise."
        ]
    weights = " and ".join(short(w) for w in sorted(s.point[_KL] for s in (best, *level)))
    cheapest = (
        " A weight of 0 trains fastest." if any(s.point[_KL] == 0 for s in (best, *level)) else ""
    )
    return [f"Which KL weight? These trials cannot tell {weights} apart.{cheapest}"]


def _is_ahead(setting: Setting, other: Setting, metric: str) -> bool:
    lead, margin = noise.lead(setting, other, metric) or (0, 0)
    return lead > margin


def _doubling_verdict(best_by_ratio: dict[float, Setting], metric: str) -> list[str]:
    """Gains shrink with each doubling, so those of the last ones bound the next."""
    if len(best_by_ratio) < 2:
        return []
    (low, fewer), (high, more) = sorted(best_by_ratio.items())[-2:]
    if not low or noise.why_not_learnt(fewer, metric):
        return []
    doublings = math.log2(high / low)
    gain = ((more.mean(metric) or 0.0) - (fewer.mean(metric) or 0.0)) / doublings
    margin = math.hypot(*(noise.sampling_margin(s, metric) for s in (fewer, more))) / doublings
    return [
        f"What would twice the labels buy? Probably no more than {max(0, gain + margin):.3f} of "
        f"{metric}: from {short(low)} to {short(high)}, each doubling gave "
        f"{gain:+.3f} ± {margin:.3f}."
    ]
