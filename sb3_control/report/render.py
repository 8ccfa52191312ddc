"""Rendering of the Jinja templates: the reports with their chart data, and a run's card in a notebook.

Jinja escapes HTML, and the macros in ``markdown.jinja`` escape Markdown.
"""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from typing import Literal

import jinja2

from ..config.fields import Tree
from ..errors import UserError
from ..runs.curve import AXES, Axis, Series, curve_png, get_series
from ..runs.directory import Run
from . import tables
from .groups import Group

Format = Literal["html", "markdown"]

_MAX_POINTS, _MAX_POINTS_DETAILED = 250, 3000
_CARD_LABELS = {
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


def get_chart_data(groups: list[Group], detailed: bool) -> Tree:
    """Return the data that ``page.js`` passes to Plotly.

    :param detailed: whether the chart is of a single group, with more points and all kinds of series
    """
    from .plots import MAX_CURVES_PER_ENV, get_legend_labels

    entries = [
        {
            "number": str(group.number),
            "name": name,
            "threshold": group.records[0].threshold,
            "lines": {axis: _get_lines(group, axis, detailed) for axis in AXES},
        }
        for group, name in zip(groups, get_legend_labels(groups), strict=True)
    ]
    metric = groups[0].records[0].metric
    return {"groups": entries, "detailed": detailed, "maxCurves": MAX_CURVES_PER_ENV, "metric": metric}


def _get_lines(group: Group, axis: Axis, detailed: bool) -> list[Tree]:
    series = get_series(group.plotted, axis)
    if detailed:
        return [_serialize(each.subsample(_MAX_POINTS_DETAILED), each.kind == "score") for each in series]
    shown = [each.subsample(_MAX_POINTS) for each in series if each.kind not in ("window", "solved")]
    return [_serialize(each, each.kind == "score" and len(group.final_scores) > 1) for each in shown]


def _serialize(series: Series, with_band: bool) -> Tree:
    columns = zip(("y", "low", "high"), series.values.T[: 3 if with_band else 1], strict=False)
    numbers = {key: [float(f"{value:.7g}") for value in each] for key, each in columns}
    return {"kind": series.kind, "name": series.label, "seed": series.seed, "x": series.x.tolist(), **numbers}


def render(template: str, format: Format, **values: object) -> str:
    """Render a template with the macros of the given format."""
    environment = _get_environment(format)
    return environment.get_template(f"{template}.jinja").render(format=f"{format}.jinja", **values)


@cache
def _get_environment(format: Format) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__)),
        autoescape=format == "html",
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "base64": _encode_base64,
        "shorten": tables.shorten,
        "escape_markdown": tables.escape_markdown,
        "make_printable": tables.make_printable,
        "sha256": lambda text: _encode_base64(hashlib.sha256(text.encode()).digest()),
    }
    shared: dict[str, object] = {
        "HEADER": tables.HEADER,
        "RUN_HEADER": tables.RUN_HEADER,
        "as_markdown": tables.as_markdown,
        "read_asset": _read_asset,
        "get_chart_data": get_chart_data,
        "arrange_columns": tables.arrange_columns,
        "get_page_scripts": _get_page_scripts,
    }
    environment.globals.update(shared)
    return environment


def _read_asset(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text("utf-8")


def _get_page_scripts() -> list[str]:
    from plotly.offline import get_plotlyjs

    return [get_plotlyjs(), _read_asset("page.js")]


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def render_card(run: Run) -> str:
    """Return HTML with a run's main metrics and its learning curve, for display in a notebook."""
    summary = run.summary
    metrics = {label: summary[key] for key, label in _CARD_LABELS.items() if summary.get(key) is not None}
    curve, fault = None, None
    try:
        curve = curve_png(run)
    except UserError as error:
        fault = str(error)
    return render("card", "html", path=run.path, metrics=metrics, curve=curve, fault=fault)
