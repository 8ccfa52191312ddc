"""Tables and plots of a study."""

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


def format_result(trial: FrozenTrial) -> str:
    """Return the trial's value as text, or its status if it is not complete."""
    if trial.state == TrialState.COMPLETE:
        return f"{trial.value:.2f}"
    return str(trial.user_attrs.get("status", trial.state.name.lower()))


def format_trial(trial: FrozenTrial) -> str:
    """Return one line with the trial's number, result and settings."""
    values = trial.user_attrs.get("settings", {})
    settings = " ".join(f"{key}={format_value(value)}" for key, value in values.items())
    remark = " (starting settings)" if is_start(trial) else ""
    return f"trial {trial.number}{remark}: {format_result(trial)}  {settings}"


def rank_trials(study: optuna.Study) -> list[FrozenTrial]:
    """Return the trials that have started, best first and incomplete ones last."""
    sign = -1 if study.direction == optuna.study.StudyDirection.MAXIMIZE else 1
    started = [trial for trial in study.get_trials(False) if "settings" in trial.user_attrs]
    return sorted(
        started, key=lambda t: (0, sign * (t.value or 0)) if t.state == TrialState.COMPLETE else (1, 0)
    )


def format_table(trials: Sequence[FrozenTrial], keys: Sequence[str]) -> str:
    """Return a plain-text table, which is not truncated on a narrow terminal or in a log."""
    rows = [["trial", "value", *keys]]
    for trial in trials:
        settings = [format_value(trial.user_attrs["settings"].get(key)) for key in keys]
        label = f"{trial.number} (start)" if is_start(trial) else str(trial.number)
        rows.append([label, format_result(trial).partition(":")[0], *settings])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def get_rows(study: optuna.Study, keys: Sequence[str]) -> list[Tree]:
    """Return the rows of ``trials.csv``, best first."""
    return [
        {"trial": t.number, "start": is_start(t), "state": t.state.name.lower(), "value": t.value}
        | {"note": t.user_attrs.get("status", "")}
        | {key: t.user_attrs["settings"].get(key) for key in keys}
        for t in rank_trials(study)
    ]


def write_results(study: optuna.Study, keys: Sequence[str], directory: Path) -> list[str]:
    """Write the table and the plots, and return the file names."""
    files.write_output(directory / "trials.csv", as_csv(get_rows(study, keys)), files.ANY_CONTENT)
    _save_plot(lambda: plots.plot_optimization_history(study), directory / "history.png")
    # Leave out the starting settings if they lie outside the space: that trial has no parameters.
    sampled = optuna.create_study(direction=study.direction)
    sampled.add_trials(trial for trial in study.get_trials(False, [TrialState.COMPLETE]) if trial.params)
    if len(sampled.trials) < 2:
        return ["trials.csv", "history.png"]
    evaluator = optuna.importance.PedAnovaImportanceEvaluator()  # Does not need scikit-learn.
    _save_plot(lambda: plots.plot_param_importances(sampled, evaluator), directory / "importance.png")
    return ["trials.csv", "history.png", "importance.png"]


def _save_plot(plot: Callable[[], Axes], path: Path) -> None:
    # Optuna warns about few trials, which the plot shows anyway.
    with pyplot.ioff(), pyplot.rc_context(), warnings.catch_warnings(action="ignore"):
        plot()
        with files.writing_output(path, files.ANY_CONTENT, durable=False) as partial:
            pyplot.savefig(partial, format="png", bbox_inches="tight")
        pyplot.close()
