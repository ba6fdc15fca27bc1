"""A sweep's `report.html` and `trials.csv`."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from actwise.sweeps.analysis import charts
from actwise.sweeps.analysis.findings import has_winner, label_metric, verdicts
from actwise.sweeps.analysis.questions import answers
from actwise.sweeps.analysis.results import Outcome, rank
from actwise.sweeps.space import RATIO, short

_METRICS = (
    *("combined", "inform", "success", "match", "success_f1", "bleu", "joint_goal_accuracy"),
    *("inference_accuracy", "act_f1", "tag_f1", "token_nll", "selection_accuracy"),
    *("knowledge_accuracy", "latents_used", "delta_p"),
)


def report_html(
    name: str,
    outcomes: Sequence[Outcome],
    metric: str,
    gates: Mapping[str, Sequence[float]],
    about: str = "",
) -> str:
    """One file that needs no network. At least one trial must have finished."""
    ranked = rank(outcomes, metric)
    best_by_ratio = {setting.point.get(RATIO): setting for setting in reversed(ranked)}
    drawn = [charts.heat_map(ranked, metric, lower_is_better=ranked[0].error(1) > 0)]
    if len(best_by_ratio) > 1:
        drawn.append(charts.label_efficiency(ranked, label_metric(metric)))
    drawn += [
        charts.learning_curves(ranked, metric),
        charts.per_act([setting for setting in ranked if setting in best_by_ratio.values()]),
        charts.gate_distribution(gates),
    ]
    template = Path(__file__).with_name("report.html").read_text("utf-8")
    options = {
        "full_html": False,
        "include_plotlyjs": False,
        "config": {"displayModeBar": False, "responsive": True},
    }
    page: str = jinja2.Template(template, autoescape=True).render(
        name=name,
        about=about,
        plotly=get_plotlyjs(),
        verdicts=[*verdicts(ranked, metric), *answers(ranked, metric)],
        has_winner=has_winner(ranked, metric),
        charts=[chart.to_html(**options) for chart in drawn if chart.data],
        metrics=_metrics(outcomes),
        ranked=ranked,
        unfinished=[outcome for outcome in outcomes if outcome.status != "finished"],
        samples=ranked[0].best_run(metric).summary["samples"],
    )
    return page


def trials_csv(outcomes: Sequence[Outcome]) -> str:
    measures = [
        *(f"valid/{metric}" for metric in _metrics(outcomes)),
        "best_step",
        "training_seconds",
    ]
    rows = [
        {
            "trial": outcome.trial.name,
            **outcome.trial.point,
            "seed": outcome.trial.config.seed,
            "status": outcome.status,
            **{name: outcome.summary.get(name) for name in (*measures, "mlflow_run_id")},
            "seconds": round(outcome.seconds, 1),
            "error": outcome.error,
        }
        for outcome in outcomes
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _metrics(outcomes: Sequence[Outcome]) -> list[str]:
    return [name for name in _METRICS if any(f"valid/{name}" in o.summary for o in outcomes)]


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    value = short(value) if isinstance(value, list) else value
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
