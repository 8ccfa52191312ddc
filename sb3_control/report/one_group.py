"""This module prepares the report on one run, or on one group of seeds, as a course asks for it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean, median

from ..config.schema import Config
from ..config.tree import Tree, defaults, fields, flatten, within
from ..scoring import final_episodes, shown, shown_std
from . import networks
from .curve import curve_of
from .figures import by_elo, figures_of
from .groups import Group
from .record import Record, show
from .statistics import central, interval
from .tables import run_cells

_LEARNING = (
    *("algo", "net", "optim", "noise", "replay", "normalize", "reward_scale", "task_reward"),
    *("curiosity", "imitation", "selfplay", "init_from", "env"),
)
_STATES = {
    "failed": "failed",
    "diverged": "diverged",
    "interrupted": "was interrupted",
    "running": "is still running, or was killed,",
    "unreadable": "cannot be read",
}
_SAID_ELSEWHERE = ("algo.policy", "env.name", "env.executable")


@dataclass
class Played:
    """These facts come from playing the runs, and not from reading them."""

    scores: list[list[float]] = field(default_factory=list)
    """These are the noise-free episodes of each run's best policy."""
    returns: list[float] = field(default_factory=list)
    """The single agents' returns in all of those."""
    backend: str = ""
    obstacle: str = ""
    """This says why no policy was played."""
    clip: bytes | None = None
    command: str | None = None


def contents(group: Group, played: Played) -> Tree:
    """Return what the template needs."""
    first = group.records[0]
    pictures = {"report-curve.png": curve_of(group.drawn, first.threshold), "report-clip.gif": played.clip}
    if rated := by_elo(group):
        pictures["report-elo.png"] = curve_of(rated.records, None)
    return {
        "group": group,
        "result": result(group),
        "conditions": list(_conditions(group)),
        "troubles": list(_troubles(group)),
        "rated": rated,
        "figures": figures_of(group),
        "noise_free": _noise_free(group, played),
        "pictures": {name: content for name, content in pictures.items() if content},
        "layers": networks.layers(first.network),
        "settings": list(_settings(first)),
        "command": played.command,
        "runs": [run_cells(group, record)[1:] for record in group.records],
    }


def _troubles(group: Group) -> Iterator[str]:
    for record in group.records:
        if state := _STATES.get(record.status):
            whose = "This run" if len(group.records) == 1 else f"The run {record.name}"
            yield f"{whose} {state} after {len(record.scores):,} episode(s). {record.note}".strip()


def result(group: Group) -> str:
    task, algo, backend, features = group.labels
    runs, labels = group.contenders, f"(backend: {backend}, features: {features})"
    if not group.finals:
        return f"{algo.upper()} on {task} has no final score to show {labels}."
    low, high = interval(group.finals)
    final = f"a final score of {shown(central(group.finals))}{' so far' if group.is_provisional else ''}"
    final += "" if low is None else f" (95% interval {shown(low)} to {shown(high or 0)})"
    if rated := by_elo(group):
        final = (
            f"an Elo rating of {fmean(record.scores[-1].score for record in rated.records):.0f} in self-play"
        )
    count, episode, _ = group.reach("solved")
    seeds = f" on {count} of {len(runs)} seeds" if len(runs) > 1 else ""
    window = runs[0].config.get("env.solve_window")
    rule = f"an average of {runs[0].threshold or 0:g} over {window} episodes"
    if count:
        when = f" at episode {episode:g}{' in the median' if seeds else ''}" if episode else ""
        means = [run.solved.window_mean for run in runs if run.solved]
        graded = f"{'then' if episode else 'when solved'} averaged {shown(median(means))}"
        return (
            f"{algo.upper()} solved {task}{seeds}{when}. That takes {rule}, and the last {window} {graded}. "
            f"It has {final} {labels}."
        )
    played = f"{max(len(run.scores) for run in runs):,} episode(s)"
    if seeds:
        played += f" on {len(runs)} seeds"
    if runs[0].threshold is None:
        return f"{algo.upper()} on {task} has {final} after {played} {labels}."
    mean = median(run.scores[-1].window_mean for run in group.drawn)
    last = min(max(len(run.scores) for run in runs), window if isinstance(window, int) else math.inf)
    return (
        f"{algo.upper()} has not solved {task}, which takes {rule}. The last {last} averaged {shown(mean)}. "
        f"It has {final} after {played} {labels}."
    )


def _conditions(group: Group) -> Iterator[str]:
    """Say in plain words what the scores rest on."""
    _, _, backend, features = group.labels
    if backend == "built-in":
        yield "These scores come from sb3_control's built-in simulator of the task, and not from Unity."
    if features == "derived":
        yield (
            "The policy had 12 extra inputs, computed from the observation alone, such as the distance "
            "from the hand to the goal. features=raw trains without them."
        )
    if group.finals:
        count = final_episodes(max(len(run.scores) - run.easier for run in group.counted))
        yield f"The final score is the mean of a run's last {count} episode(s) in scores.csv."


def _noise_free(group: Group, played: Played) -> str:
    if runs := played.scores:
        whose, values = (
            ("The best policy scores", runs[0])
            if len(runs) == 1
            else (f"The best policies of {len(runs)} seeds score", list(map(fmean, runs)))
        )
        return (
            f"{whose} {shown(fmean(values))} over {len(runs[0])} fresh episode(s)"
            f"{shown_std(played.returns)} (backend: {played.backend})."
        )
    latest = [row["mean"] for record in group.drawn for row in record.evaluations[-1:] if "mean" in row]
    if latest:
        return f"The last evaluation during training scored {shown(fmean(latest))}."
    return f"Not measured. {played.obstacle} eval.every=N measures it during training."


def _settings(record: Record) -> Iterator[list[str]]:
    """Yield the algorithm's arguments, and whatever else bears on learning and is not at its default."""
    usual, meanings = flatten(defaults(Config)), {key: field.description for key, field in fields(Config)}
    for section, (key, value) in product(_LEARNING, record.config.items()):
        kind = f"{key.rpartition('.')[0]}.kind"
        is_chosen = value != usual.get(key) or (
            key.count(".") > 1 and record.config.get(kind) != usual.get(kind)
        )
        if within(key, (section,)) and key not in _SAID_ELSEWHERE and value is not None and is_chosen:
            yield [key, show(value), meanings.get(key) or ""]
