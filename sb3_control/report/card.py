"""A run as a notebook shows it."""

import base64
import contextlib
from html import escape

from ..config.tree import flatten
from ..errors import UserError
from ..runs.directory import Run
from .curve import curve_png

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
    """HTML with the run's figures and its curve."""
    figures = {label: run.summary[key] for key, label in _FIGURES.items() if run.summary.get(key) is not None}
    head = "".join(f"<th>{label}</th>" for label in figures)
    cells = "".join(f"<td>{escape(_shown(value))}</td>" for value in figures.values())
    html = f"<p><code>{escape(str(run.path))}</code></p><table><tr>{head}</tr><tr>{cells}</tr></table>"
    try:
        picture = curve_png(run, _threshold(run))
    except UserError as error:
        return f"{html}<p>{escape(str(error))}</p>"
    if picture:
        html += f'<img alt="Learning curve" src="data:image/png;base64,{base64.b64encode(picture).decode()}">'
    return html


def _shown(value: object) -> str:
    return f"{value:,.2f}" if isinstance(value, float) else str(value)


def _threshold(run: Run) -> float | None:
    with contextlib.suppress(UserError):
        if isinstance(threshold := flatten(run.config()).get("env.solve_score"), int | float):
            return threshold
    return None
