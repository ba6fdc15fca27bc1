import csv
import io
from types import SimpleNamespace

import pytest

from actwise.errors import UserError
from actwise.storage import Location
from actwise.sweeps.analysis.report import trials_csv
from actwise.sweeps.analysis.results import Outcome
from actwise.sweeps.config import SweepConfig
from actwise.sweeps.space import Space
from actwise.sweeps.tuning import AshaByRatio


def space(*grid, **settings):
    return Space(SweepConfig.parse({"grid": list(grid), **settings}))


def test_a_grid_has_each_combination_once_and_pairs_its_seeds():
    grid = space("loss.kl=0, 1, 1.0", "layout=turn,dialog", seed=5)
    assert len(grid.points()) == 4
    assert {grid.trial(point, 2).config.seed for point in grid.points()} == {7}


def test_swept_recipes_are_ranked_by_a_figure_that_they_share():
    assert space("recipe=single-input, multi-input").config.best_by == "token_nll"
    assert space("recipe=galaxy,plato").config.best_by == "token_nll"
    assert space("recipe=supervised,jsa", task="own", data="logs.csv").config.best_by == "combined"
    assert len(space("recipe=plato,dialogpt", backbone="one").corners) == 2
    with pytest.raises(UserError, match="one --backbone"):
        space("recipe=plato,dialogpt")


def test_a_random_search_is_repeatable_and_stays_in_range():
    first, again = (space("lr=log:1e-5..1e-2", "batch=4..64", search="random") for _ in range(2))
    assert first.points() == again.points() and len(first.points()) == 12
    assert all(1e-5 <= p["lr"] <= 1e-2 and p["batch"] in range(4, 65) for p in first.points())


def test_whole_config_files_can_be_swept(tmp_path):
    (tmp_path / "a.yaml").write_text("loss:\n  kl: 0\n")
    (tmp_path / "b.yaml").write_text("gate: false\n")
    first, second = space(f"config={tmp_path}/a.yaml,{tmp_path}/b.yaml", **{"loss.kl": 3}).corners
    assert [(t.config.dotted()["loss.kl"], t.config.dotted()["gate"]) for t in (first, second)] == [
        (0, True),
        (3, False),
    ]


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("loss.k=1,2", "Did you mean 'loss.kl'"),
        ("labeled_ratio=0.5,2", "cannot be 2"),
        ("lr=0.1..0.2", "Add --search"),
        ("lr", "Cannot read"),
        ("seed=1,2", "--seeds"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_runs(grid, message):
    with pytest.raises(UserError, match=message):
        space(grid)


def test_a_count_of_trials_is_refused_in_a_grid_search():
    with pytest.raises(UserError, match="--trials does nothing"):
        space("lr=1e-3,1e-2", trials=1)


def test_asha_compares_only_trials_of_one_labelled_ratio(tmp_path):
    scheduler = AshaByRatio(Location.of(tmp_path))
    for name, ratio, error in [("a", 1, -0.9), ("b", 0.1, -0.3), ("c", 1, -0.5)]:
        result = {"percent": 24.7, "ratio": ratio, "error": error, "trial": name}
        scheduler.on_trial_result(None, SimpleNamespace(trial_id=name), result)
    assert [marker.parent.name for marker in tmp_path.glob("*/stopped.json")] == ["c"]


def test_text_in_the_table_is_never_a_formula():
    trial = space("experiment==cmd()").corners[0]
    (row,) = csv.DictReader(io.StringIO(trials_csv([Outcome(trial, "failed", "@x", {}, [], 1)])))
    assert (row["experiment"], row["error"]) == ("'=cmd()", "'@x")
