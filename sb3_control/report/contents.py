"""The report on several groups of runs is a lab notebook."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, product
from statistics import fmean, median

from ..config.fields import Tree, defaults, fields, flatten, within
from ..config.schema import Config
from ..runs.curve import Record, curve_of, show
from ..scoring.episodes import final_episodes, format_score, format_std
from .groups import Group, by_elo, central, interval, metrics_of
from .tables import run_cells

# MERGED: This module lists a run's networks from their description in ``meta.json``, without torch or tr

_MODULE = re.compile(r"( *)\((\w+)\): (\w+)\((.*)")
_SIZES = re.compile(r"in_features=(\d{1,9}), out_features=(\d{1,9})")
_ROLES = {"policy_net": "actor", "action_net": "actor", "value_net": "critic", "log_std": "actor's spread"}


def layers(description: str) -> list[list[str]]:
    """Return a row for each linear layer, but for those of target networks."""
    networks: dict[str, list[list[str]]] = {}
    for network, kind, arguments in _leaves(description):
        rows = networks.setdefault(network, [])
        if sizes := _SIZES.match(arguments):
            inputs, outputs = map(int, sizes.groups())
            rows.append([network, str(len(rows) + 1), *sizes.groups(), "", f"{(inputs + 1) * outputs:,}"])
        elif rows:
            rows[-1][4] = ", ".join(filter(None, (rows[-1][4], kind)))
    return [row for rows in networks.values() for row in rows]


def _leaves(description: str) -> Iterator[tuple[str, str, str]]:
    """Yield the network, class and arguments of each module that holds no others."""
    path: list[str] = []
    for indent, name, kind, arguments in _MODULE.findall(description):
        path[max(len(indent) // 2 - 1, 0) :] = [name]
        if arguments and not path[0].endswith("_target") and not path[0].startswith(("pi_", "vf_")):
            yield _network(path), kind, arguments


def _network(path: list[str]) -> str:
    if any(name.endswith("features_extractor") for name in path):
        return f"{path[0]}'s extractor" if path[0] in ("actor", "critic") else "extractor"
    if critic := next((name for name in path if re.fullmatch(r"qf\d{1,3}", name)), None):
        return "critic" if critic == "qf0" else f"critic {int(critic[2:]) + 1}"
    return next((_ROLES[name] for name in path if name in _ROLES), path[0])


# MERGED: This module prepares the report on one run, or on one group of seeds, as a course asks for it.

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


def one_group_contents(group: Group, played: Played) -> Tree:
    """Return what the template needs."""
    first = group.records[0]
    images = {"report-curve.png": curve_of(group.drawn, first.threshold), "report-clip.gif": played.clip}
    if rated := by_elo(group):
        images["report-elo.png"] = curve_of(rated.records, None)
    return {
        "group": group,
        "result": result(group),
        "conditions": list(_conditions(group)),
        "troubles": list(_troubles(group)),
        "rated": rated,
        "figures": metrics_of(group),
        "noise_free": _noise_free(group, played),
        "pictures": {name: content for name, content in images.items() if content},
        "layers": layers(first.network),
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
    final = (
        f"a final score of {format_score(central(group.finals))}{' so far' if group.is_provisional else ''}"
    )
    final += "" if low is None else f" (95% interval {format_score(low)} to {format_score(high or 0)})"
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
        graded = f"{'then' if episode else 'when solved'} averaged {format_score(median(means))}"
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
        f"{algo.upper()} has not solved {task}, which takes {rule}. The last {last} averaged {format_score(mean)}. "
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
        count = final_episodes(max(len(run.scores) - run.curriculum_episodes for run in group.counted))
        yield f"The final score is the mean of a run's last {count} episode(s) in scores.csv."


def _noise_free(group: Group, played: Played) -> str:
    if runs := played.scores:
        whose, values = (
            ("The best policy scores", runs[0])
            if len(runs) == 1
            else (f"The best policies of {len(runs)} seeds score", list(map(fmean, runs)))
        )
        return (
            f"{whose} {format_score(fmean(values))} over {len(runs[0])} fresh episode(s)"
            f"{format_std(played.returns)} (backend: {played.backend})."
        )
    latest = [row["mean"] for record in group.drawn for row in record.evaluations[-1:] if "mean" in row]
    if latest:
        return f"The last evaluation during training scored {format_score(fmean(latest))}."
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


# MERGED: The report on several groups of runs is a lab notebook.


def many_groups_contents(groups: list[Group]) -> Tree:
    """Return what the template needs."""
    from .plots import MOST_CURVES, MOST_PICTURED, curves

    charts: list[tuple[str, list[str], list[Group]]] = []
    images: dict[str, bytes] = {}
    for task, each in groupby((group for group in groups if group.finals), lambda group: group.labels[0]):
        members = list(each)
        rated = list(filter(None, map(by_elo, members)))
        for title, drawn in [(task, members), *([(f"{task}, Elo", rated)] if rated else [])]:
            charts.append((title, [], drawn))
            for start in range(0, min(len(drawn), MOST_PICTURED), MOST_CURVES):
                charts[-1][1].append(_plot_name(title, list(images)))
                images[charts[-1][1][-1]] = curves(drawn[start : start + MOST_CURVES])
    runs = [(group, record) for group in groups for record in group.records]
    return {
        "charts": charts,
        "pictures": images,
        "figures": [[str(group.number), *row] for group in groups for row in metrics_of(group)],
        "findings": [
            [str(group.number), record.name, str(finding)]
            for group, record in runs
            for finding in record.findings or ()
        ],
        "runs": [run_cells(group, record) for group, record in runs],
    }


def _plot_name(task: str, taken: list[str]) -> str:
    """Return a name that is unlike those taken, also where a file system ignores case."""
    stem = re.sub(r"[^\w-]", "_", task).encode()[:80].decode(errors="ignore")
    while f"curves-{stem}.png".casefold() in map(str.casefold, taken):
        stem += f"-{len(taken) + 1}"
    return f"curves-{stem}.png"
