"""This module prepares the data that ``page.js`` gives to Plotly."""

from ..config.tree import Tree
from .groups import Group
from .series import AXES, Axis, Series, series_of

_POINTS, _POINTS_IN_DETAIL = 250, 3000


def chart_data(groups: list[Group], in_detail: bool) -> Tree:
    from .plots import MOST_PICTURED, legend

    drawn = [
        {
            "number": str(group.number),
            "name": name,
            "threshold": group.records[0].threshold,
            "lines": {axis: _lines(group, axis, in_detail) for axis in AXES},
        }
        for group, name in zip(groups, legend(groups), strict=True)
    ]
    return {
        "groups": drawn,
        "inDetail": in_detail,
        "most": MOST_PICTURED,
        "measure": groups[0].records[0].measure,
    }


def _lines(group: Group, axis: Axis, in_detail: bool) -> list[Tree]:
    series = series_of(group.drawn, axis)
    if in_detail:
        return [_line(each.thinned(_POINTS_IN_DETAIL), each.kind == "score") for each in series]
    shown = [each.thinned(_POINTS) for each in series if each.kind not in ("window", "solved")]
    return [_line(each, each.kind == "score" and len(group.finals) > 1) for each in shown]


def _line(series: Series, with_band: bool) -> Tree:
    columns = zip(("y", "low", "high"), series.values.T[: 3 if with_band else 1], strict=False)
    numbers = {key: [float(f"{value:.7g}") for value in each] for key, each in columns}
    return {"kind": series.kind, "name": series.label, "x": series.x.tolist(), **numbers}
