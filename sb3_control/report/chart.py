"""What ``page.js`` gives to Plotly."""

import json
from html import escape

from ..config.tree import Tree
from .blocks import Chart
from .groups import Group
from .plots import MOST_CURVES, legend
from .series import Series, series_of

_POINTS, _POINTS_IN_DETAIL = 250, 3000


def chart_data(chart: Chart) -> str:
    """JSON that cannot end its ``script`` element."""
    groups = [
        {
            "number": str(group.number),
            "threshold": group.records[0].threshold,
            "lines": _lines(chart, group, name),
        }
        for group, name in zip(chart.groups, legend(chart.groups), strict=True)
    ]
    data = {"groups": groups, "inDetail": chart.in_detail, "most": MOST_CURVES}
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _lines(chart: Chart, group: Group, name: str) -> list[Tree]:
    series = series_of(group.drawn)
    if chart.in_detail:
        return [_line(each.thinned(_POINTS_IN_DETAIL), each.label, each.kind == "score") for each in series]
    shown = [each.thinned(_POINTS) for each in series if each.kind not in ("window", "solved")]
    return [_line(each, name, each.kind == "score" and len(group.finals) > 1) for each in shown]


def _line(series: Series, name: str, with_band: bool) -> Tree:
    columns = [*series.places.T, *series.values.T[: 3 if with_band else 1]]
    keys = ("episodes", "steps", "seconds", "y", "low", "high")
    numbers = {
        key: [float(f"{value:.7g}") for value in each] for key, each in zip(keys, columns, strict=False)
    }
    return {"kind": series.kind, "name": escape(name, quote=False), **numbers}  # Plotly reads tags in a name
