"""The Optuna search, driven as Tune drives it, on a known function."""

import itertools
import math
import statistics

import pytest

from actwise.sweeps.search import OptunaSearcher
from tests.sweeps.test_parts import space


def distance(point):
    return abs(math.log10(point["lr"]) + 3)


def search(*grid, earlier=(), error=distance, at_once=16, **settings):
    """Each trial's point and repeat, and how many trials had ended when it started."""
    grid = space(*grid, search="optuna", **settings)
    searcher = OptunaSearcher(grid, grid.within(earlier))
    started, running = [], []
    while len(started) < grid.config.trials * grid.config.seeds:
        trial_id = str(len(started))
        suggested = searcher.suggest(trial_id) if len(running) < at_once else None
        if suggested == searcher.FINISHED:
            break
        if suggested:
            started.append(suggested | {"ended": len(started) - len(running)})
            running.append((trial_id, suggested["point"]))
        else:
            trial_id, point = running.pop(0)
            searcher.on_trial_complete(trial_id, {"error": error(point)})
    return started


@pytest.mark.parametrize("seeds", [1, 3])
def test_two_thirds_of_twelve_settings_wait_for_results(seeds):
    trials = search("lr=log:1e-6..1", seeds=seeds)
    assert [trial["repeat"] for trial in trials] == [*range(seeds)] * 12
    assert all(trial["ended"] >= 4 * seeds for trial in trials[4 * seeds :])


def test_twelve_settings_on_a_wide_cluster_find_a_better_one_than_a_random_search():
    def error(point):
        return distance(point) + 4 * abs(point["dropout"] - 0.1)

    grid, guided, random = ["lr=log:1e-6..1", "dropout=0..0.5"], [], []
    for seed in range(60):
        trials = search(*grid, error=error, seed=seed)
        guided.append(min(error(trial["point"]) for trial in trials))
        random.append(min(map(error, space(*grid, search="random", seed=seed).points())))
    assert statistics.mean(guided) < 0.8 * statistics.mean(random)


def test_a_small_grid_is_tried_once_even_where_every_trial_fails():
    trials = search("lr=1e-3,1e-2", "layout=turn,dialog,flat", error=lambda point: None)
    points = sorted((trial["point"]["lr"], trial["point"]["layout"]) for trial in trials)
    assert points == [*itertools.product([1e-3, 1e-2], ["dialog", "flat", "turn"])]


EARLIER = [{"lr": 0.5, "batch": 8}, {"lr": "1e-3", "batch": 16}, {"lr": 0.002, "batch": 4}]


@pytest.mark.parametrize(
    ("grid", "resumed"),
    [
        (["lr=log:1e-4..1", "batch=4,8,16"], [(0.5, 8), (1e-3, 16), (0.002, 4)]),
        (["batch=4..16", "lr=log:1e-4..1e-2"], [(1e-3, 16), (0.002, 4)]),
        (["lr=1e-3,2e-3,5e-3", "batch=4,8"], [(0.002, 4)]),
        (["lr=log:1e-4..1", "batch=4,8,16", "loss.kl=0,1"], []),
        (["lr=log:1e-4..1"], []),
    ],
    ids=["same", "narrower range", "fewer values", "a key more", "a key less"],
)
def test_a_search_resumes_with_the_earlier_points_that_its_grid_holds(grid, resumed):
    points = [trial["point"] for trial in search(*grid, earlier=EARLIER, trials=5)]
    assert [(point["lr"], point["batch"]) for point in points[: len(resumed)]] == resumed
    assert len(points) == 5 and space(*grid, search="optuna").within(points) == points
