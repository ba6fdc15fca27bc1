"""The settings that a sweep tries, and the trial that each becomes."""

import contextlib
import itertools
import json
import math
import random
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from actwise.errors import UserError
from actwise.fields import Flag
from actwise.recipes.registry import recipe_flags, settings_class
from actwise.settings import as_field, flatten, read_yaml
from actwise.shards.format import checksum
from actwise.sweeps.config import SweepConfig
from actwise.training.config import PretrainConfig

Point = dict[str, Any]
"""A value for each swept key."""
CONFIG_KEY = "config"
RATIO = "labeled_ratio"
WITHOUT_LOGS = "without_logs"
"""A key of those points alone that train on no unlabelled dialog."""
_MOST_TRIALS = 10_000
_RANGE = re.compile(r"(log:)?([-+.\de]+?)\.\.([-+.\de]+)", re.IGNORECASE)


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def draw(self, rng: random.Random) -> float:
        ends = (math.log(self.low), math.log(self.high)) if self.log else (self.low, self.high)
        value = math.exp(rng.uniform(*ends)) if self.log else rng.uniform(*ends)
        return round(value) if self.whole else min(max(float(f"{value:.3g}"), self.low), self.high)


@dataclass(frozen=True)
class Trial:
    point: Point
    config: PretrainConfig

    @property
    def name(self) -> str:
        """The same for the same values, so a second sweep finds the first one's work."""
        values = self.point | {"seed": self.config.seed}
        words = ",".join(f"{key}={short(value)}" for key, value in values.items())
        digest = checksum(json.dumps(values, sort_keys=True).encode())[:6]
        return re.sub(r"[^\w.,=-]", "_", words)[:100] + f"-{digest}"

    @property
    def short_name(self) -> str:
        """For MLflow's narrow column: each setting by its last word."""
        words = [f"{re.split('[._]', key)[-1]}={short(value)}" for key, value in self.point.items()]
        return " ".join([*words, f"#{self.config.seed}"])


class Space:
    def __init__(self, config: SweepConfig) -> None:
        self.axes: dict[str, list[Any] | Range] = {}
        self.has_logs = True
        """Whether the data has unlabelled replies before any labels are hidden."""
        for text in config.grid:
            key, values = _parse(text, recipe_flags(config.recipe))
            if key in self.axes or key in ("seed", "out", "best_by", "dry_run"):
                reason = "it is given twice" if key in self.axes else "the sweep sets it"
                raise UserError(f"--grid cannot vary {key}: {reason}. For seeds, use --seeds.")
            if isinstance(values, Range) and config.search == "grid":
                raise UserError(f"--grid {text} is a range. Add --search random or optuna.")
            self.axes[key] = values
        settings = math.prod(len(_ends(values)) for values in self.axes.values())
        if max(settings, config.trials) * config.seeds > _MOST_TRIALS:
            raise UserError(f"This sweep has more than {_MOST_TRIALS:,} trials. Vary less.")
        self.config = _with_ranking(config, _ends(self.axes.get("recipe", [config.recipe])))
        self._files = {path: read_yaml(path) for path in _ends(self.axes.get(CONFIG_KEY, []))}
        self.corners = [self.trial(point, 0) for point in self._product()]
        """A trial for each combination of values and range ends. Making them checks them all."""
        for key, values in self.axes.items():
            if not isinstance(values, Range):  # From here on as validated, so that 1 equals 1.0.
                self.axes[key] = _distinct(corner.point[key] for corner in self.corners)

    def points(self) -> list[Point]:
        """The settings of a grid or random search, without repeats."""
        if self.config.search == "random":
            rng = random.Random(self.config.seed)
            return _distinct(self.draw(rng) for _ in range(self.config.trials))
        return [*self._product(), *self._controls()]

    def count(self) -> int:
        """How many settings the sweep tries."""
        if self.config.search != "optuna":
            return len(self.points())
        has_range = any(isinstance(values, Range) for values in self.axes.values())
        return self.config.trials if has_range else min(self.config.trials, len(self.points()))

    def draw(self, rng: random.Random) -> Point:
        return {
            key: values.draw(rng) if isinstance(values, Range) else rng.choice(values)
            for key, values in self.axes.items()
        }

    def within(self, points: Iterable[Point]) -> list[Point]:
        """Those of an earlier sweep's points that this one could try too."""
        found = []
        for point in points:
            with contextlib.suppress(UserError):  # Its values do not go with today's settings.
                if point.keys() == self.axes.keys():
                    found.append(self.trial(point, 0).point)
        return _distinct(
            point for point in found if all(point[key] in self.axes[key] for key in point)
        )

    def trial(self, point: Mapping[str, Any], repeat: int) -> Trial:
        """Its point holds the values as validated, so that 1 and 1.0 are the same trial."""
        own = {key: point[key] for key in self.axes if key != CONFIG_KEY}
        config = self.config.run(
            self._files.get(point.get(CONFIG_KEY), {}),
            {"labeled_share": 1} if WITHOUT_LOGS in point else {},
            own | {"seed": self.config.seed + repeat, "best_by": self.config.best_by},
        )
        values = flatten(config.model_dump(mode="json")) | {CONFIG_KEY: point.get(CONFIG_KEY)}
        control = {WITHOUT_LOGS: True} if WITHOUT_LOGS in point else {}
        return Trial({key: values[key] for key in self.axes} | control, config)

    def _controls(self) -> Iterator[Point]:
        """Without logs at each labelled ratio, and otherwise at the grid's default values."""
        config = self.config
        wanted = (
            "grid" not in config.model_fields_set
            if config.without_logs is None
            else config.without_logs
        )
        if wanted and config.search == "grid":
            defaults = config.run().dotted()
            usual = {
                key: defaults[key] if defaults.get(key, key) in values else _ends(values)[0]
                for key, values in self.axes.items()
            }
            ratios = [{RATIO: ratio} for ratio in _ends(self.axes.get(RATIO, []))] or [{}]
            for ratio in ratios:
                if self.has_logs or (defaults | ratio)[RATIO] < 1:
                    yield usual | ratio | {WITHOUT_LOGS: True}

    def _product(self) -> Iterator[Point]:
        for values in itertools.product(*map(_ends, self.axes.values())):
            yield dict(zip(self.axes, values))


def short(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(short, value))
    if isinstance(value, str) and value.endswith((".yaml", ".yml")):
        return Path(value).stem
    return f"{value:g}" if isinstance(value, float) else str(value)


def _with_ranking(config: SweepConfig, recipes: list[Any]) -> SweepConfig:
    """Unless --best_by is given, trials are ranked by a metric that all their recipes share."""
    kinds = [settings_class(str(name)) for name in recipes]
    if "best_by" not in config.model_fields_set:
        metrics = {(*each.metrics, "token_nll")[0] for each in kinds}
        shared = metrics.pop() if len(metrics) == 1 else "token_nll"
        config = config.model_copy(update={"best_by": shared})
    mixed = len({each.family for each in kinds}) > 1 and not (config.backbone or config.model)
    if mixed and config.best_by == "token_nll":
        raise UserError(
            "These recipes start from BERT and from GPT-2, whose token NLLs do not compare. "
            "Give them one --backbone."
        )
    return config


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({json.dumps(value): value for value in values}.values())


def _ends(values: list[Any] | Range) -> list[Any]:
    return [values.low, values.high] if isinstance(values, Range) else values


def _parse(text: str, own_flags: Mapping[str, Flag]) -> tuple[str, list[Any] | Range]:
    key, _, values = (part.strip() for part in text.partition("="))
    try:
        if found := _RANGE.fullmatch(values):
            low, high, log = float(found[2]), float(found[3]), bool(found[1])
            flags = {name: as_field(flag) for name, flag in own_flags.items()}
            kind = (dict(SweepConfig.leaves()) | flags).get(key)
            if low < high and (low > 0 or not log):
                return key, Range(
                    low, high, log, whole=kind is not None and "int" in str(kind.annotation)
                )
        elif parsed := [yaml.safe_load(word) for word in values.split(",") if word.strip()]:
            return key, parsed
    except ValueError, yaml.YAMLError:
        pass
    raise UserError(
        f"Cannot read --grid {text}. Write KEY=A,B,C, or a rising range as KEY=LOW..HIGH or, "
        "above 0, KEY=log:LOW..HIGH."
    )
