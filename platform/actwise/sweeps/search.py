"""A Tune searcher that asks Optuna for settings, and runs each with every seed."""

import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from ray.tune.search import Searcher

from actwise.sweeps.space import Point, Range, Space

_DRAWS_FOR_A_NEW_POINT = 1000


def random_settings(total: int) -> int:
    """How many settings come before the guided ones. Optuna's own 10 would leave 2 of 12."""
    return min(max(total // 3, 2), 10)


@dataclass
class _Candidate:
    point: Point
    asked: optuna.Trial
    started: int = 0
    errors: list[float | None] = field(default_factory=list)
    """One for each seed that has ended. None for a failure."""


class OptunaSearcher(Searcher):
    """Tune's own OptunaSearch would repeat points, and suggest them before any result is in."""

    def __init__(self, space: Space, earlier: Sequence[Point]) -> None:
        """`earlier` are points of the space that were tried before. They go first."""
        super().__init__(metric="error", mode="min")
        self._space, self._config, self._earlier = space, space.config, earlier
        self._distributions = {key: _distribution(values) for key, values in space.axes.items()}
        self._random_settings = random_settings(self._config.trials)
        self._candidates: list[_Candidate] = []
        self._by_trial: dict[str, _Candidate] = {}

        seed = self._config.seed + len(earlier)  # Or a resumed search would repeat its first draws.
        self._rng = random.Random(seed)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=self._random_settings,
            constant_liar=True,  # Keeps settings that run at the same time apart.
            seed=seed % 2**32,
        )
        self._study = optuna.create_study(sampler=sampler)

    def suggest(self, trial_id: str) -> Any:
        """A point and a repeat. None makes Tune wait."""
        if not self._candidates or self._candidates[-1].started == self._config.seeds:
            if self._must_wait():
                return None
            if not (candidate := self._next_candidate()):
                return Searcher.FINISHED
            self._candidates.append(candidate)
        candidate = self._by_trial[trial_id] = self._candidates[-1]
        candidate.started += 1
        return {"point": candidate.point, "repeat": candidate.started - 1}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        candidate = self._by_trial.pop(trial_id)
        candidate.errors.append(None if error or not result else result.get("error"))
        if len(candidate.errors) == self._config.seeds:
            scored = [each for each in candidate.errors if each is not None]
            # A failed setting counts as the worst. Optuna would ignore it, and try its neighbours.
            self._study.tell(candidate.asked, statistics.mean(scored) if scored else math.inf)

    def _must_wait(self) -> bool:
        """Whether the next point is a guided one, and too few have ended to guide it."""
        is_guided = len(self._candidates) >= max(self._random_settings, len(self._earlier))
        ended = sum(len(each.errors) == self._config.seeds for each in self._candidates)
        return is_guided and ended < self._random_settings

    def _next_candidate(self) -> _Candidate | None:
        """None once every point of a small grid has been tried."""
        tried = [candidate.point for candidate in self._candidates]
        if len(tried) < len(self._earlier):
            return self._ask(self._earlier[len(tried)])
        if (candidate := self._ask()).point not in tried:
            return candidate
        self._study.tell(candidate.asked, state=optuna.trial.TrialState.FAIL)
        draws = (self._space.draw(self._rng) for _ in range(_DRAWS_FOR_A_NEW_POINT))
        untried = next((point for point in draws if point not in tried), None)
        return self._ask(untried) if untried else None

    def _ask(self, point: Point | None = None) -> _Candidate:
        """Optuna's next trial: its own choice, or the given point."""
        axes = self._space.axes
        listed = {key: values for key, values in axes.items() if not isinstance(values, Range)}
        if point:
            indices = {key: values.index(point[key]) for key, values in listed.items()}
            self._study.enqueue_trial(point | indices)
        asked = self._study.ask(self._distributions)
        chosen = {key: values[asked.params[key]] for key, values in listed.items()}
        return _Candidate(asked.params | chosen, asked)


def _distribution(values: list[Any] | Range) -> BaseDistribution:
    if not isinstance(values, Range):  # By index, since Optuna takes no list as a value.
        return CategoricalDistribution(range(len(values)))
    if values.whole:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)
