"""This module prepares the data that ``page.js`` gives to Plotly."""

from html import escape

from ..config.tree import Tree
from .groups import Group
from .series import Series, series_of

_POINTS, _POINTS_IN_DETAIL = 250, 3000


def chart_data(groups: list[Group], in_detail: bool) -> Tree:
    from .plots import MOST_CURVES, legend

    drawn = [
        {
            "number": str(group.number),
            "threshold": group.records[0].threshold,
            "lines": _lines(group, name, in_detail),
        }
        for group, name in zip(groups, legend(groups), strict=True)
    ]
    return {"groups": drawn, "inDetail": in_detail, "most": MOST_CURVES}


def _lines(group: Group, name: str, in_detail: bool) -> list[Tree]:
    series = series_of(group.drawn)
    if in_detail:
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
