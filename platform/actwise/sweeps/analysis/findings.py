"""A sweep's verdicts in words: the best setting, whether it stands out, and the labels needed."""

from collections.abc import Sequence

from actwise.sweeps.analysis import noise
from actwise.sweeps.analysis.results import Setting
from actwise.sweeps.space import RATIO, WITHOUT_LOGS, short

_ENOUGH = 0.95


def has_winner(ranked: Sequence[Setting], metric: str) -> bool:
    """Whether the top setting has learnt enough for the ranking to mean something."""
    return noise.why_not_learnt(ranked[0], metric) is None


def verdicts(ranked: Sequence[Setting], metric: str) -> list[str]:
    if reason := noise.why_not_learnt(ranked[0], metric):
        return [
            f"No winner: the trials learnt too little to rank. The top setting's {reason}. "
            "Train for more --steps, or give more data."
        ]
    lines = [f"Best: {_against_next(ranked, metric)}"]
    ranked = [setting for setting in ranked if WITHOUT_LOGS not in setting.point]
    ratios = sorted({setting.point[RATIO] for setting in ranked if RATIO in setting.point})
    if len(ratios) < 2:
        return lines
    groups = {ratio: [s for s in ranked if s.point[RATIO] == ratio] for ratio in ratios}
    for ratio, group in groups.items():
        if reason := noise.why_not_learnt(group[0], metric):
            lines.append(f"At {RATIO}={short(ratio)}: too little was learnt to rank: {reason}.")
        elif len(group) > 1:
            lines.append(f"At {RATIO}={short(ratio)}: {_against_next(group, metric, RATIO)}")
    best_by_ratio = {ratio: group[0] for ratio, group in groups.items()}
    if advice := _label_advice(best_by_ratio, label_metric(metric)):
        lines.append(advice)
    return lines


def label_metric(metric: str) -> str:
    """The metric that tells how much the labels are worth."""
    return metric if metric == "combined" else "act_f1"


def _against_next(ranked: Sequence[Setting], metric: str, *without: str) -> str:
    best = ranked[0]
    text = f"{best.label(*without)}, with {metric} {described(best, metric)}."
    if len(ranked) == 1:
        return text
    runner_up = ranked[1]
    text += f" Next is {runner_up.label(*without)}, with {described(runner_up, metric)}"
    if (measured := noise.lead(best, runner_up, metric)) is None:
        if len(best.outcomes) == 1:
            return f"{text}. One seed cannot tell that from noise: add --seeds 3."
        return f"{text}. Too few seeds finished in both to tell that from noise: raise --seeds."
    lead, margin = measured
    sample = noise.describe_sample(best, metric)
    basis = f"the seeds and {sample}" if sample else "the seeds alone"
    side = "beyond" if lead > margin else "within"
    return (
        f"{text}: the difference is {side} the noise (95% interval ± {margin:.3f}, from {basis})."
    )


def described(setting: Setting, metric: str) -> str:
    lost = setting.lost_seeds()
    return f"{setting.shown(metric)} ({lost})" if lost else setting.shown(metric)


def _label_advice(best_by_ratio: dict[float, Setting], metric: str) -> str | None:
    """How few labels would do. The ratios are in rising order."""
    *smaller, largest = best_by_ratio
    reference = best_by_ratio[largest]
    if not (full_score := reference.mean(metric)) or noise.why_not_learnt(reference, metric):
        return None
    shares = {r: (setting.mean(metric) or 0.0) / full_score for r, setting in best_by_ratio.items()}
    listed = ", ".join(f"{shares[ratio]:.0%} at {short(ratio)}" for ratio in smaller)
    text = f"Labels: {metric} is {listed}, against {RATIO}={short(largest)}."

    uncertainty = noise.sampling_margin(reference, metric) / full_score
    is_close = any(abs(shares[ratio] - _ENOUGH) < uncertainty for ratio in smaller)
    if is_close and uncertainty > 1 - _ENOUGH:
        return (
            f"{text} With {noise.describe_sample(reference, metric)} these are uncertain by "
            f"± {uncertainty:.0%}, too much to say which ratio reaches {_ENOUGH:.0%}."
        )
    enough = next(
        ratio
        for ratio, setting in best_by_ratio.items()
        if shares[ratio] >= _ENOUGH and not noise.why_not_learnt(setting, metric)
    )
    return f"{text} The smallest ratio tried that reaches {_ENOUGH:.0%} is {short(enough)}."
