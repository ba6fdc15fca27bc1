"""How far a validation score can be trusted: its sampling error, and the baseline to beat."""

import math
import statistics

from scipy import stats

from actwise.sweeps.analysis.results import Setting

_Z_95 = 1.96
_SAMPLE_SIZES = {
    "act_f1": ("labeled_examples", "labelled validation replies"),
    "token_nll": ("examples", "validation replies"),
    "selection_accuracy": ("examples", "validation replies"),
    "combined": ("dialogs", "validation dialogs"),
}
"""For each metric, the validation key that counts what it averages over, and that in words."""
_NLL_SPREAD = 0.5
"""The standard deviation of a reply's mean token NLL, taken as this share of the mean."""


def sample_size(setting: Setting, metric: str) -> int | None:
    """None where the trials did not record it."""
    size = setting.mean(_SAMPLE_SIZES[metric][0])
    return round(size) if size else None


def describe_sample(setting: Setting, metric: str) -> str | None:
    size = sample_size(setting, metric)
    return f"{size:,} {_SAMPLE_SIZES[metric][1]}" if size else None


def sampling_margin(setting: Setting, metric: str) -> float:
    """Half the 95% interval of a score, were the validation set drawn again. 0 if unknown."""
    score, size = setting.mean(metric), sample_size(setting, metric)
    if score is None or size is None:
        return 0.0
    if metric == "token_nll":
        return _Z_95 * _NLL_SPREAD * score / math.sqrt(size)
    if metric == "combined":  # Most of its noise is in the two percentages that BLEU is added to.
        rate = (score - (setting.mean("bleu") or 0.0)) / 100
        return 100 * _rate_margin(rate, size)
    return _rate_margin(score, size)


def lead(best: Setting, other: Setting, metric: str) -> tuple[float, float] | None:
    """By how much `best` is ahead, and half that lead's 95% interval.

    The interval adds the noise of the seeds, which are paired, to that of the validation set.
    None if fewer than two seeds finished in both settings.
    """
    ours, theirs = best.finished_scores(metric), other.finished_scores(metric)
    gaps = [best.error(theirs[seed] - ours[seed]) for seed in ours.keys() & theirs.keys()]
    if len(gaps) < 2:
        return None
    seed_margin = stats.t.ppf(0.975, len(gaps) - 1) * statistics.stdev(gaps) / math.sqrt(len(gaps))
    margin = math.hypot(seed_margin, sampling_margin(best, metric), sampling_margin(other, metric))
    # With lost seeds, the paired seeds and all seeds give different leads. The smaller counts.
    of_means = statistics.mean(other.scores(metric)) - statistics.mean(best.scores(metric))
    return min(statistics.mean(gaps), best.error(of_means)), margin


def why_not_learnt(setting: Setting, metric: str) -> str | None:
    """Why a setting cannot be told from a model that has learnt nothing. None if it can."""
    # A task model earns Combined points with an empty state too, so its token NLL must also pass.
    if metric == "combined" and (reason := why_not_learnt(setting, "token_nll")):
        return reason
    score = setting.mean(metric)
    baseline, source = _baseline(setting, metric)
    if score is None or baseline is None:
        return None
    gain = baseline - score if metric == "token_nll" else score - baseline
    if gain > (margin := sampling_margin(setting, metric)):
        return None
    reason = f"{metric} is {score:.3f}, and {source} scores {baseline:.3f}"
    if gain > 0:
        reason += f", which {describe_sample(setting, metric)} cannot tell apart (± {margin:.3f})"
    return reason


def _baseline(setting: Setting, metric: str) -> tuple[float | None, str]:
    """A score that needs no learning, and what earns it."""
    if metric == "token_nll":
        return setting.mean("token_nll_baseline"), "guessing tokens by their frequency"
    if metric == "selection_accuracy":
        return 0.5, "guessing"
    if metric == "act_f1" and (constant := setting.mean("act_f1_baseline")) is not None:
        return constant, "always giving the same acts"
    return 0.0, "giving no answer"


def _rate_margin(rate: float, size: int) -> float:
    """Agresti and Coull's binomial interval, which does not vanish at a rate of 0 or 1."""
    adjusted = (rate * size + 2) / (size + 4)
    return _Z_95 * math.sqrt(adjusted * (1 - adjusted) / (size + 4))
