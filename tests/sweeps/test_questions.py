from actwise.sweeps.analysis.questions import answers
from actwise.sweeps.analysis.report import report_html, trials_csv
from actwise.sweeps.analysis.results import Outcome, rank
from actwise.sweeps.config import SweepConfig
from actwise.sweeps.space import Space


def outcomes(score):
    """Three seeds of the default sweep, each with the act F1 that `score` gives its settings."""
    space = Space(SweepConfig.parse({}))
    trials = [space.trial(point, seed) for point in space.points() for seed in range(3)]
    common = {"valid/labeled_examples": 5000, "samples": []}
    return [
        Outcome(t, "finished", None, common | {"valid/act_f1": score(t.config)}, [], 1)
        for t in trials
    ]


def test_the_default_sweep_has_an_arm_without_logs_at_each_ratio():
    space = Space(SweepConfig.parse({}))
    configs = [space.trial(point, 0).config for point in space.points()]
    alone = [(c.dotted()["loss.kl"], c.labeled_ratio) for c in configs if c.labeled_share == 1]
    assert alone == [(1, 0.1), (1, 1)] and len(configs) == 8
    assert len(Space(SweepConfig.parse({"grid": ["lr=0.1,0.2"]})).points()) == 2
    assert (
        len(Space(SweepConfig.parse({"grid": ["lr=0.1,0.2"], "without_logs": True})).points()) == 3
    )


def test_the_three_questions_are_answered_in_words():
    def score(config):
        if config.labeled_ratio == 1:
            return 0.8 - 0.1 * (config.dotted()["loss.kl"] == 5)
        return 0.6 if config.labeled_share == 1 else 0.7

    found = outcomes(score)
    few, every, kl, twice = answers(rank(found, "act_f1"), "act_f1")
    assert few.startswith("Do the logs help at labeled_ratio=0.1? Yes: act_f1 is 0.700")
    assert "Not beyond the noise" in every
    assert "cannot tell 0 and 1 apart" in kl
    assert "each doubling gave +0.030" in twice
    assert few in report_html("sweep", found, "act_f1", {})
    assert "without_logs" in trials_csv(found).splitlines()[0]


def test_no_arm_goes_without_logs_where_there_are_none():
    space = Space(SweepConfig.parse({}))
    space.has_logs = False
    configs = [space.trial(point, 0).config for point in space.points()]
    assert [config.labeled_ratio for config in configs if config.labeled_share == 1] == [0.1]
