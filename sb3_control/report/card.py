"""This module shows a run in a notebook."""

import contextlib

from ..config.tree import flatten
from ..errors import UserError
from ..runs.directory import Run
from .curve import curve_png
from .render import render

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
