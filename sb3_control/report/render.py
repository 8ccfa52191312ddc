"""This module fills in the templates. HTML is escaped by Jinja, and Markdown by its macros."""

import base64
import contextlib
import hashlib
from functools import cache
from importlib.resources import files
from typing import Literal

import jinja2

from ..config.fields import Tree, flatten
from ..errors import UserError
from ..runs.curve import AXES, Axis, Series, curve_png, series_of
from ..runs.directory import Run
from . import tables
from .groups import Group

# MERGED: This module prepares the data that ``page.js`` gives to Plotly.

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


# MERGED: This module fills in the templates. HTML is escaped by Jinja, and Markdown by its macros.

Format = Literal["html", "markdown"]


def render(template: str, format: Format, **values: object) -> str:
    return _environment(format).get_template(f"{template}.jinja").render(format=f"{format}.jinja", **values)


@cache
def _environment(format: Format) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__)),
        autoescape=format == "html",
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "base64": _base64,
        "brief": tables.brief,
        "escaped": tables.escaped,
        "printable": tables.printable,
        "sha256": lambda text: _base64(hashlib.sha256(text.encode()).digest()),
    }
    shared: dict[str, object] = {
        "HEADER": tables.HEADER,
        "RUN_HEADER": tables.RUN_HEADER,
        "as_markdown": tables.as_markdown,
        "asset": _asset,
        "chart_data": chart_data,
        "arranged": tables.arranged,
        "page_scripts": _page_scripts,
    }
    environment.globals.update(shared)
    return environment


def _asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")


def _page_scripts() -> list[str]:
    from plotly.offline import get_plotlyjs

    return [get_plotlyjs(), _asset("page.js")]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


# MERGED: This module shows a run in a notebook.

_FIGURES = {
    "status": "Status",
    "episodes": "Episodes",
    "solved_episode": "Solved at episode",
    "first_episode_at_threshold": "First at the threshold",
    "window_mean": "Window mean",
    "env_steps": "Env steps",
    "wall_seconds": "Seconds",
    "backend": "Backend",
    "features": "Features",
}


def card(run: Run) -> str:
    """Return HTML with the run's figures and its curve."""
    figures = {label: run.summary[key] for key, label in _FIGURES.items() if run.summary.get(key) is not None}
    curve, fault = None, None
    try:
        curve = curve_png(run, _threshold(run))
    except UserError as error:
        fault = str(error)
    return render("card", "html", path=run.path, figures=figures, curve=curve, fault=fault)


def _threshold(run: Run) -> float | None:
    with contextlib.suppress(UserError):
        if isinstance(threshold := flatten(run.config()).get("env.solve_score"), int | float):
            return threshold
    return None
