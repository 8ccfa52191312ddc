"""The report as one HTML file that needs nothing else."""

import base64
from collections.abc import Mapping, Sequence
from html import escape

from .groups import FINAL_EPISODES, Group, show
from .plots import MOST_CURVES
from .tables import HEADER, RUN_HEADER, Rows, brief, run_cells

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>sb3_control report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2733; background: #fff; max-width: 75rem; margin: 2rem auto; padding: 0 1rem }
div, pre { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0; border-bottom: 1px solid #dde2e8; max-width: 26rem; overflow-wrap: break-word }
th, .short { white-space: nowrap }
img { max-width: 100% }
p { color: #556; font-size: 13px }
</style>
<h1>sb3_control report</h1>
"""  # noqa: E501
_METHOD = f"""<p>A row pools runs that differ only in their seed, threads, device and logging. Episodes and
seconds are medians; a run that never got there counts as never. A run's final score is the mean of the last
tenth of its episodes: at least one, and at most {FINAL_EPISODES}. A row gives the interquartile mean of those
and a 95% bootstrap interval, which is too narrow with few seeds.</p>"""
_CURVES = f"""<p>Where all seeds have data, a line is their mean and a band runs from the worst to the best;
elsewhere each is a thin line. The dashed line is the threshold. At most {MOST_CURVES} rows are drawn.</p>"""


def _cell(text: str) -> str:
    if brief(text) == text:
        return f"<td{' class=short' * (len(text) < 26)}>{escape(text)}</td>"
    return f"<td><details><summary>{escape(brief(text))}</summary>{escape(text)}</details></td>"


def _table(header: Sequence[str], rows: Rows) -> str:
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in header)]
    lines += ["".join(map(_cell, row)) for row in rows]
    return "<div><table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table></div>"


def page(groups: list[Group], rows: Rows, pictures: Mapping[str, bytes]) -> str:
    parts = [_HEAD, _table(HEADER, rows), _METHOD]
    for task, picture in pictures.items():
        source = f"data:image/png;base64,{base64.b64encode(picture).decode()}"
        parts += [f"<h2>{escape(task)}</h2>", f'<img alt="Learning curves" src="{source}">', _CURVES]
    parts += [
        "<h2>Runs</h2>",
        _table(RUN_HEADER, [run_cells(group, record) for group in groups for record in group.records]),
    ]
    if len(groups) == 1:
        record = groups[0].records[0]
        settings = [(key, show(value)) for key, value in record.config.items() if value is not None]
        parts += ["<h2>Network</h2>", f"<pre>{escape(record.network)}</pre>"]
        parts += ["<h2>Hyperparameters</h2>", _table(("Option", "Value"), settings)]
    return "\n".join([*parts, "</html>\n"])
