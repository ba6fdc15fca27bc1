import pytest

from actwise.sweeps.analysis.findings import verdicts
from actwise.sweeps.analysis.report import report_html
from actwise.sweeps.analysis.results import Outcome, rank
from tests.sweeps.test_parts import space

FAILED = None


class Stopped(float):
    """The best act F1 that a trial had reached when ASHA stopped it."""


def outcomes(scores, metric="act_f1", **validation):
    """`scores` maps (kl, ratio) to each seed's score. `validation` holds every trial's others."""
    grid = space("loss.kl=0,1", "labeled_ratio=0.1,1", best_by=metric.replace("combined", "act_f1"))
    found = []
    for (kl, ratio), by_seed in scores.items():
        for seed, score in enumerate(by_seed):
            trial = grid.trial({"loss.kl": kl, "labeled_ratio": ratio}, seed)
            row = {f"valid/{name}": value for name, value in (validation | {metric: score}).items()}
            if score is FAILED:
                found.append(Outcome(trial, "failed", "It diverged.", {}, [], 1))
            elif isinstance(score, Stopped):
                curve = [row | {"step": 1}, row | {"step": 2, f"valid/{metric}": score / 2}]
                found.append(Outcome(trial, "stopped", None, {}, curve, 1))
            else:
                sample = {"prompt": "", "reply": f"reply at {score}", "acts": [], "true_reply": ""}
                found.append(Outcome(trial, "finished", None, row | {"samples": [sample]}, [], 1))
    return found


def judged(scores, metric="act_f1", **validation):
    return verdicts(rank(outcomes(scores, metric, **validation), metric), metric)


def test_a_difference_is_judged_on_paired_seeds():
    scores = {(0, 1): [0.70, 0.80, 0.90], (1, 1): [0.72, 0.821, 0.919]}
    scores |= {(0, 0.1): [0.5, 0.6, 0.7], (1, 0.1): [0.7, 0.5, 0.66]}
    best, few, _, labels = judged(scores)
    assert best.startswith("Best: loss.kl=1, labeled_ratio=1") and "beyond the noise" in best
    assert few.startswith("At labeled_ratio=0.1: loss.kl=1") and "within the noise" in few
    assert "76% at 0.1" in labels and labels.endswith("reaches 95% is 1.")
    assert "One seed cannot tell" in judged({(0, 1): [0.7], (1, 1): [0.9]})[0]


@pytest.mark.parametrize(
    ("metric", "worse", "better", "size"),
    [
        ("act_f1", 0.70, 0.75, "labeled_examples"),
        ("selection_accuracy", 0.85, 0.9, "examples"),
        ("token_nll", 3.2, 3.0, "examples"),
        ("combined", 70, 75, "dialogs"),
    ],
)
def test_a_lead_that_every_seed_shares_needs_enough_validation_data(metric, worse, better, size):
    scores = {(0, 1): [worse] * 3, (1, 1): [better] * 3}
    (few,), (many,) = (judged(scores, metric, **{size: count}) for count in (30, 5000))
    assert few.startswith("Best: loss.kl=1") and "within the noise" in few and " 30 " in few
    assert many.startswith("Best: loss.kl=1") and "beyond the noise" in many


def test_trials_without_a_recorded_validation_size_say_what_their_interval_covers():
    assert "from the seeds alone" in judged({(0, 1): [0.7, 0.71], (1, 1): [0.8, 0.81]})[0]


@pytest.mark.parametrize(
    ("metric", "top", "validation"),
    [
        ("act_f1", 0.31, {"act_f1_baseline": 0.4, "labeled_examples": 2000}),
        ("act_f1", 0.45, {"act_f1_baseline": 0.4, "labeled_examples": 20}),
        ("act_f1", 0.0, {}),
        ("token_nll", 6.1, {"token_nll_baseline": 5.2, "examples": 2000}),
        ("selection_accuracy", 0.51, {"examples": 500}),
        ("combined", 30, {"token_nll": 6.1, "token_nll_baseline": 5.2, "dialogs": 500}),
    ],
)
def test_trials_that_do_not_beat_a_baseline_get_no_winner_and_no_advice(metric, top, validation):
    scores = {(kl, ratio): [top] * 3 for kl in (0, 1) for ratio in (0.1, 1)}
    (verdict,) = judged(scores, metric, **validation)
    assert "learnt too little" in verdict and "loss.kl" not in verdict
    page = report_html("run", outcomes(scores, metric, **validation), metric, {})
    assert "best first" not in page and "best model" not in page


def test_a_ratio_that_learnt_nothing_is_not_ranked():
    scores = {(0, 1): [0.8], (1, 1): [0.7], (0, 0.1): [0.2], (1, 0.1): [0.3]}
    best, few, *_ = judged(scores, act_f1_baseline=0.4, labeled_examples=2000)
    assert best.startswith("Best: loss.kl=0") and "too little" in few and "loss.kl" not in few


def test_acts_that_were_not_learnt_give_no_advice_on_labels():
    scores = {(0, 1): [2.0], (0, 0.1): [2.1]}
    lines = judged(scores, "token_nll", act_f1=0.1, act_f1_baseline=0.4, token_nll_baseline=5)
    assert [line.partition(":")[0] for line in lines] == ["Best"]


def test_few_validation_labels_do_not_decide_how_many_labels_are_enough():
    scores = {(0, 1): [0.8], (0, 0.1): [0.77]}
    assert judged(scores, labeled_examples=5000)[-1].endswith("reaches 95% is 0.1.")
    assert "too much to say" in judged(scores, labeled_examples=40)[-1]


def test_the_higher_mean_wins_and_says_that_it_lost_a_seed():
    (best,) = judged({(0, 1): [0.305, 0.306, 0.307], (1, 1): [0.803, FAILED, 0.805]})
    assert best.startswith("Best: loss.kl=1, labeled_ratio=1, with act_f1 0.804")
    assert "1 of 3 seeds failed" in best.partition("Next")[0]


def test_a_setting_does_not_win_on_its_one_surviving_seed():
    (best,) = judged({(0, 1): [0.7, 0.8], (1, 1): [0.79, Stopped(0.41)]})
    assert best.startswith("Best: loss.kl=0") and "Too few seeds" in best
    assert "0.600 ± 0.269 (1 of 2 seeds stopped early" in best.partition("Next")[2]


def test_a_lead_that_the_paired_seeds_contradict_is_within_the_noise():
    (best,) = judged({(0, 1): [0.70, 0.71, 0.72], (1, 1): [0.80, 0.81, Stopped(0.1)]})
    assert best.startswith("Best: loss.kl=0") and "within the noise" in best


def test_the_report_shows_the_replies_of_the_best_seed():
    page = report_html("run", outcomes({(0, 1): [0.5, 0.9, 0.7]}), "act_f1", {})
    assert "reply at 0.9" in page and "reply at 0.5" not in page
