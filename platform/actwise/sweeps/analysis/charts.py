"""The report's figures."""

import html
import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import plotly.graph_objects as go

from actwise.sweeps.analysis.results import Setting
from actwise.sweeps.space import RATIO, WITHOUT_LOGS, short

_MOST_LINES = 12
_text = html.escape  # Plotly reads a few tags, links among them, in any label.


def heat_map(ranked: Sequence[Setting], metric: str, lower_is_better: bool) -> go.Figure:
    """Labelled ratio across, where it was swept, and the other settings down."""
    keys = [key for key in ranked[0].point if key != WITHOUT_LOGS]
    across = RATIO if RATIO in keys else keys[-1]
    ordered = sorted(ranked, key=lambda s: [_order(value) for value in s.point.values()])
    columns = sorted({short(s.point[across]): s.point[across] for s in ranked}.values(), key=_order)
    rows = list(dict.fromkeys(s.label(across) for s in ordered))
    cells = {(s.label(across), short(s.point[across])): s for s in ranked}
    grid = [[cells.get((row, short(column))) for column in columns] for row in rows]
    trace = go.Heatmap(
        x=[_text(short(column)) for column in columns],
        y=[_text(row).replace(", ", "<br>") for row in rows],
        z=[[cell and cell.mean(metric) for cell in row] for row in grid],
        text=[[cell.shown(metric) if cell else "" for cell in row] for row in grid],
        texttemplate="%{text}",
        colorscale="Blues",
        showscale=False,
        reversescale=lower_is_better,
    )
    chart = _chart([trace], f"Validation {metric}", across, "")
    return chart.update_xaxes(type="category").update_yaxes(type="category")


def label_efficiency(ranked: Sequence[Setting], metric: str) -> go.Figure:
    traces = []
    labels = list(dict.fromkeys(s.label(RATIO) for s in ranked))
    for label in labels[:_MOST_LINES]:
        line = sorted((s for s in ranked if s.label(RATIO) == label), key=lambda s: s.point[RATIO])
        means, spreads = [s.mean(metric) for s in line], [s.spread(metric) for s in line]
        x = [s.point[RATIO] for s in line]
        traces.append(go.Scatter(x=x, y=means, error_y={"array": spreads}, name=_text(label)))
    chart = _chart(traces, _of_best("Label efficiency", len(labels)), RATIO, metric)
    ratios = sorted({s.point[RATIO] for s in ranked})
    return chart.update_xaxes(type="log" if ratios[0] else "linear", tickvals=ratios)


def learning_curves(ranked: Sequence[Setting], metric: str) -> go.Figure:
    traces = []
    for setting in ranked[:_MOST_LINES]:
        points = sorted(
            (row["step"], row[f"valid/{metric}"])
            for run in setting.finished
            for row in run.curve
            if row.get(f"valid/{metric}") is not None
        )
        means = {
            step: statistics.mean(value for _, value in group)
            for step, group in itertools.groupby(points, lambda point: point[0])
        }
        traces.append(
            go.Scatter(x=list(means), y=list(means.values()), name=_text(setting.label()))
        )
    return _chart(traces, _of_best("Learning curves", len(ranked)), "step", metric)


def per_act(settings: Sequence[Setting]) -> go.Figure:
    names = dict.fromkeys(name for s in settings for run in s.finished for name in run.summary)
    acts = [
        name.removeprefix("valid/act_f1/") for name in names if name.startswith("valid/act_f1/")
    ]
    bars = [
        go.Bar(
            x=list(map(_text, acts)), y=[s.mean(f"act_f1/{a}") for a in acts], name=_text(s.label())
        )
        for s in settings[:_MOST_LINES]
    ]
    return _chart(bars, _of_best("F1 of each act", len(settings)), "", "F1")


def gate_distribution(gates: Mapping[str, Sequence[float]]) -> go.Figure:
    bins = {"start": 0, "end": 1.0001, "size": 0.10001}
    traces = [
        go.Histogram(x=list(values), xbins=bins, histnorm="percent", name=_text(corpus))
        for corpus, values in gates.items()
    ]
    chart = _chart(traces, "The top model's gate", "gate", "% of a corpus")
    return chart.update_layout(showlegend=True).update_xaxes(range=[0, 1])


def _chart(traces: Sequence[Any], title: str, x: str, y: str) -> go.Figure:
    layout = {"title": _text(title), "xaxis_title": _text(x), "yaxis_title": _text(y)}
    return go.Figure(traces).update_layout(
        template="plotly_white",
        height=340 + 19 * len(traces),
        margin={"l": 50, "r": 10, "t": 50, "b": 50},
        legend={"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"},
        title_font_size=15,
        **layout,
    )


def _of_best(title: str, count: int) -> str:
    return f"{title}: the best {_MOST_LINES} of {count}" if count > _MOST_LINES else title


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (float("inf"), str(value))
