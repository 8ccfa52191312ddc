"""This module writes a study as a table and as Optuna's plots."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import optuna
from matplotlib import pyplot
from matplotlib.axes import Axes
from optuna.trial import FrozenTrial, TrialState
from optuna.visualization import matplotlib as plots

from ..config.fields import Tree
from ..config.overrides import format_value
from ..report.tables import as_csv
from ..utils import files
from .study import is_start


def result_of(trial: FrozenTrial) -> str:
    if trial.state == TrialState.COMPLETE:
        return f"{trial.value:.2f}"
    return str(trial.user_attrs.get("status", trial.state.name.lower()))


def describe(trial: FrozenTrial) -> str:
    settings = " ".join(
        f"{key}={format_value(value)}" for key, value in trial.user_attrs.get("settings", {}).items()
    )
    remark = " (starting settings)" if is_start(trial) else ""
    return f"trial {trial.number}{remark}: {result_of(trial)}  {settings}"


def ranked(study: optuna.Study) -> list[FrozenTrial]:
    """Return the trials that began, best first."""
    sign = -1 if study.direction == optuna.study.StudyDirection.MAXIMIZE else 1
    begun = [trial for trial in study.get_trials(False) if "settings" in trial.user_attrs]
    return sorted(
        begun, key=lambda t: (0, sign * (t.value or 0)) if t.state == TrialState.COMPLETE else (1, 0)
    )


def table(trials: Sequence[FrozenTrial], keys: Sequence[str]) -> str:
    """Return plain columns, which stay whole on a narrow terminal and in a log."""
    rows = [["trial", "value", *keys]]
    for trial in trials:
        settings = [format_value(trial.user_attrs["settings"].get(key)) for key in keys]
        rows.append(
            [
                f"{trial.number}{' (start)' if is_start(trial) else ''}",
                result_of(trial).partition(":")[0],
                *settings,
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def rows(study: optuna.Study, keys: Sequence[str]) -> list[Tree]:
    return [
        {"trial": t.number, "start": is_start(t), "state": t.state.name.lower(), "value": t.value}
        | {"note": t.user_attrs.get("status", "")}
        | {key: t.user_attrs["settings"].get(key) for key in keys}
        for t in ranked(study)
    ]


def write(study: optuna.Study, keys: Sequence[str], directory: Path) -> list[str]:
    """Write the table and the plots. Return the names of the files."""
    files.write_output(directory / "trials.csv", as_csv(rows(study, keys)), files.ANY)
    _save(lambda: plots.plot_optimization_history(study), directory / "history.png")
    drawn = optuna.create_study(direction=study.direction)  # The starting settings may lie outside the space.
    drawn.add_trials(trial for trial in study.get_trials(False, [TrialState.COMPLETE]) if trial.params)
    if len(drawn.trials) < 2:
        return ["trials.csv", "history.png"]
    evaluator = optuna.importance.PedAnovaImportanceEvaluator()  # This one needs no scikit-learn.
    _save(lambda: plots.plot_param_importances(drawn, evaluator), directory / "importance.png")
    return ["trials.csv", "history.png", "importance.png"]


def _save(plot: Callable[[], Axes], path: Path) -> None:
    with pyplot.ioff(), pyplot.rc_context(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Optuna warns of few trials, which the plot itself shows.
        plot()
        with files.writing_output(path, files.ANY, durable=False) as partial:
            pyplot.savefig(partial, format="png", bbox_inches="tight")
        pyplot.close()
