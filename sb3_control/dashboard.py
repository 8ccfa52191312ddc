"""Save a ready workspace in a W&B project.

sb3-control dashboard entity=TEAM [project=sb3_control]
"""

from typing import TYPE_CHECKING

from .cli import entry
from .config.commands import Dashboard
from .config.overrides import get_key
from .config.schema import Wandb
from .errors import UserError
from .tracking import wandb_client
from .utils import terminal

if TYPE_CHECKING:
    from wandb_workspaces.workspaces import Workspace

CURVES = {
    "Scores": {
        "Score": ["score/mean"],
        "Window mean and threshold": ["score/window_mean", "solve/threshold"],
        "Worst and best agent": ["score/min", "score/max"],
        "Recent returns and a random policy": ["score/recent_lives", "score/random"],
        "Deterministic evaluation": ["eval/mean"],
    },
    "Losses": {
        "Actor": ["train/actor_loss", "train/policy_gradient_loss", "train/policy_loss"],
        "Critic": ["train/critic_loss", "train/value_loss"],
        "Exploration": ["train/ent_coef", "train/std"],
        "Learning rates": ["train/learning_rate", "train/critic_learning_rate"],
    },
    "Diagnosis": {
        "Actions": ["actions/at_bounds", "actions/spread", "actions/noise"],
        "Dead units": ["dead/actor_1", "dead/actor_2", "dead/critic_1", "dead/critic_2"],
        "Predicted value and return": ["value/predicted", "value/returned"],
        "Gradient norms": ["gradient/actor", "gradient/critic"],
        "Size of updates": ["train/approx_kl", "train/clip_fraction"],
    },
    "Throughput": {
        "Env steps per second": ["time/env_steps_per_second"],
        "Updates": ["train/n_updates"],
        "Non-finite values": ["env/non_finite_values"],
    },
}
"""Metrics of the line plots, by section and title."""
BARS = {
    "First episode at the threshold": "solve/first_episode_at_threshold",
    "Solved at episode": "solve/solved_episode",
    "Seconds": "time/wall_seconds",
}
"""Metric of each bar plot, by title."""
SWEEP_OPTIONS = ("algo.learning_rate", "algo.gamma", "algo.batch_size", "seed")
SWEEP_METRIC = "score/window_mean"


def make_workspace(entity: str, project: str) -> "Workspace":
    """Build the W&B workspace without saving it."""
    terminal.require_extra("dashboard", "The dashboard")
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as spaces

    sections = {
        name: [panels.LinePlot(title=title, x="env_steps", y=metrics) for title, metrics in plots.items()]
        for name, plots in CURVES.items()
    }
    sections["Solve metrics"] = [
        panels.BarPlot(title=title, metrics=[metric]) for title, metric in BARS.items()
    ]
    columns = [*map(panels.Config, SWEEP_OPTIONS), panels.SummaryMetric(SWEEP_METRIC)]
    sections["Sweep comparison"] = [
        panels.LinePlot(title="Score by algorithm", x="episode", y=["score/mean"], groupby="algorithm"),
        panels.LinePlot(title="Score against time", x="time/wall_seconds", y=["score/mean"]),
        panels.ParallelCoordinatesPlot(
            columns=[panels.ParallelCoordinatesPlotColumn(metric) for metric in columns]
        ),
        panels.ParameterImportancePlot(with_respect_to=SWEEP_METRIC),
    ]
    opened = [spaces.Section(name=name, panels=members, is_open=True) for name, members in sections.items()]
    return spaces.Workspace(name="sb3_control", entity=entity, project=project, sections=opened)


def main(arguments: list[str]) -> None:
    options = entry.parse_options("dashboard", Dashboard, arguments)
    project = options.project
    if "project" not in map(get_key, arguments):
        project = wandb_client.client_settings().project or project
    view = make_workspace(options.entity or "nobody", project)
    for section in view.sections:
        print(f"{section.name}: {len(section.panels)} panels")
    if not options.entity:
        print("Nothing was saved. Add entity=TEAM to save it in W&B.")
        return
    if wandb_client.resolve_mode(Wandb()) != "online":
        raise UserError("Saving the dashboard needs W&B online: run `wandb login`, and unset WANDB_MODE.")
    try:
        print(f"Saved: {view.save().url}")
    except Exception as error:  # The client's errors share no base class.
        raise UserError(f"W&B did not take the dashboard: {error}") from error


if __name__ == "__main__":
    entry.run(main, Dashboard, __doc__)
