"""Contents of the two reports, as context for their templates.

One run, or one group of seeds, gets the report that a course asks for. Several groups get a lab notebook.
"""

import contextlib
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, product
from statistics import fmean, median

from PIL import Image

from ..config.fields import Tree, defaults, fields, flatten, is_under
from ..config.schema import Config
from ..errors import plural
from ..runs.curve import Record, format_value, plot_curve
from ..scoring.episodes import count_final_episodes, format_conditions, format_score, format_std
from .groups import Group, confidence_interval, iqm, summarize_metrics, to_elo_group
from .tables import format_run_row

_MODULE = re.compile(r"( *)\((\w+)\): (\w+)\((.*)")
_SIZES = re.compile(r"in_features=(\d{1,9}), out_features=(\d{1,9})")
_ROLES = {"policy_net": "actor", "action_net": "actor", "value_net": "critic", "log_std": "actor's std"}
_LEARNING_SECTIONS = (
    *("algo", "net", "optim", "noise", "replay", "normalize", "reward_scale", "task_reward"),
    *("curiosity", "imitation", "selfplay", "init_from", "env"),
)
_STATUS_PHRASES = {
    "failed": "failed",
    "diverged": "diverged",
    "interrupted": "was interrupted",
    "running": "is still running, or was killed,",
    "unreadable": "cannot be read",
}
_SHOWN_ELSEWHERE = ("algo.policy", "env.name", "env.executable", "net.observations")


def list_layers(description: str) -> list[list[str]]:
    """Return a table row for each linear layer, except those of target networks.

    :param description: the printed policy from ``meta.json``, which needs neither torch nor ``trust=true``
    """
    networks: dict[str, list[list[str]]] = {}
    for network, kind, arguments in _iter_leaf_modules(description):
        rows = networks.setdefault(network, [])
        if sizes := _SIZES.match(arguments):
            inputs, outputs = map(int, sizes.groups())
            rows.append([network, str(len(rows) + 1), *sizes.groups(), "", f"{(inputs + 1) * outputs:,}"])
        elif rows:  # An activation or a norm, listed with the linear layer before it.
            rows[-1][4] = ", ".join(filter(None, (rows[-1][4], kind)))
    return [row for rows in networks.values() for row in rows]


def _iter_leaf_modules(description: str) -> Iterator[tuple[str, str, str]]:
    """Yield the network name, class name and arguments of each module without children."""
    path: list[str] = []
    for indent, name, kind, arguments in _MODULE.findall(description):
        path[max(len(indent) // 2 - 1, 0) :] = [name]
        # Skip target networks, and SB3's pi_features_extractor and vf_features_extractor.
        if arguments and not path[0].endswith("_target") and not path[0].startswith(("pi_", "vf_")):
            yield _get_network_name(path), kind, arguments


def _get_network_name(path: list[str]) -> str:
    if any(name.endswith("features_extractor") for name in path):
        return f"{path[0]}'s extractor" if path[0] in ("actor", "critic") else "extractor"
    if critic := next((name for name in path if re.fullmatch(r"qf\d{1,3}", name)), None):
        return "critic" if critic == "qf0" else f"critic {int(critic[2:]) + 1}"
    return next((_ROLES[name] for name in path if name in _ROLES), path[0])


@dataclass
class Evaluation:
    """Results that a report on one group computes anew: scores, a clip and the command to repeat it."""

    scores: list[list[float]] = field(default_factory=list)
    """Scores of the deterministic episodes of each run's best policy."""
    returns: list[float] = field(default_factory=list)
    """Returns of the individual agents in all those episodes."""
    backend: str = ""
    error: str = ""
    """Reason why no policy could be evaluated."""
    clip: bytes | None = None
    command: str | None = None


def get_one_group_context(group: Group, evaluation: Evaluation) -> Tree:
    """Return the variables of ``one_group.jinja``."""
    first = group.records[0]
    curve = plot_curve(group.plotted, first.threshold)
    images = {"report-curve.png": curve, "report-clip.gif": evaluation.clip}
    if evaluation.clip:
        images["report-clip.png"] = _get_last_frame(evaluation.clip)
    if elo_group := to_elo_group(group):
        images["report-elo.png"] = plot_curve(elo_group.records, None)
    return {
        "group": group,
        "result": _describe_result(group),
        "conditions": list(_describe_conditions(group)),
        "failures": list(_describe_failures(group)),
        "elo_group": elo_group,
        "metrics": summarize_metrics(group),
        "evaluation": _describe_evaluation(group, evaluation),
        "images": {name: content for name, content in images.items() if content},
        "layers": list_layers(first.network),
        "settings": list(_list_settings(first)),
        "command": evaluation.command,
        "runs": [format_run_row(group, record)[1:] for record in group.records],
    }


def _get_last_frame(clip: bytes) -> bytes | None:
    """Return a GIF's last frame as a PNG, for print. The first frame shows nothing yet."""
    frame = io.BytesIO()
    with contextlib.suppress(OSError, EOFError), Image.open(io.BytesIO(clip)) as image:
        image.seek(getattr(image, "n_frames", 1) - 1)
        image.save(frame, "png")
    return frame.getvalue()


def _describe_failures(group: Group) -> Iterator[str]:
    """Yield a warning for each run that did not end normally or cannot be read."""
    for record in group.records:
        if state := _STATUS_PHRASES.get(record.status):
            subject = "This run" if len(group.records) == 1 else f"The run {record.name}"
            yield f"{subject} {state} after {plural(len(record.scores), 'episode')}. {record.note}".strip()


def _describe_result(group: Group) -> str:
    """Return the report's opening sentences: whether the env was solved, when, and the final score."""
    env, algo, backend, features = group.labels
    runs, labels = group.eligible, format_conditions(backend, features)
    if not group.final_scores:
        return f"{algo.upper()} on {env} has no final score to show, {labels}."
    low, high = confidence_interval(group.final_scores)
    final = f"a final score of {format_score(iqm(group.final_scores))}"
    final += " so far" if group.is_provisional else ""
    final += "" if low is None else f" (95% interval {format_score(low)} to {format_score(high or 0)})"
    if elo_group := to_elo_group(group):
        elo = fmean(record.scores[-1].score for record in elo_group.records)
        final = f"an Elo rating of {elo:.0f} in self-play"
    count, episode, _ = group.get_milestone("solved")
    seeds = f" on {count} of {len(runs)} seeds" if len(runs) > 1 else ""
    window = runs[0].config.get("env.solve_window")
    rule = f"an average of {runs[0].threshold or 0:g} over {window} episodes"
    if count:
        when = f" at episode {episode:g}{' in the median' if seeds else ''}" if episode else ""
        means = [run.solved.window_mean for run in runs if run.solved]
        average = f"{'then' if episode else 'when solved'} averaged {format_score(median(means))}"
        return (
            f"{algo.upper()} solved {env}{seeds}{when}. That takes {rule}, and the last {window} {average}. "
            f"It has {final}, {labels}."
        )
    length = plural(max(len(run.scores) for run in runs), "episode")
    if seeds:
        length += f" on {len(runs)} seeds"
    if runs[0].threshold is None:
        return f"{algo.upper()} on {env} has {final} after {length}, {labels}."
    mean = median(run.scores[-1].window_mean for run in group.plotted)
    last = min(max(len(run.scores) for run in runs), window if isinstance(window, int) else math.inf)
    return (
        f"{algo.upper()} has not solved {env}, which takes {rule}. "
        f"The last {last} averaged {format_score(mean)}. It has {final} after {length}, {labels}."
    )


def _describe_conditions(group: Group) -> Iterator[str]:
    """Yield sentences about how the scores were obtained."""
    _, _, backend, features = group.labels
    if backend == "built-in":
        yield "These scores come from sb3_control's built-in simulator of the env, and not from Unity."
    if features == "derived":
        yield "The policy had 12 extra inputs, which the section Inputs explains."
    if group.final_scores:
        count = count_final_episodes(max(len(run.scores) - run.curriculum_episodes for run in group.counted))
        yield f"The final score is the mean of a run's last {plural(count, 'episode')} in scores.csv."


def _describe_evaluation(group: Group, evaluation: Evaluation) -> str:
    """Describe the deterministic score, falling back to the last evaluation during training."""
    if runs := evaluation.scores:
        subject = f"policies of {len(runs)} seeds score" if len(runs) > 1 else "policy scores"
        return (
            f"The best {subject} {format_score(fmean(map(fmean, runs)))} over "
            f"{plural(len(runs[0]), 'fresh episode')}{format_std(evaluation.returns)}, "
            f"{format_conditions(evaluation.backend, None)}."
        )
    latest = [row["mean"] for record in group.plotted for row in record.evaluations[-1:] if "mean" in row]
    if latest:
        return f"The last evaluation during training scored {format_score(fmean(latest))}."
    return f"Not measured. {evaluation.error} eval.every=N measures it during training."


def _list_settings(record: Record) -> Iterator[list[str]]:
    """Yield table rows for the algorithm's arguments and other non-default options that affect learning."""
    default = flatten(defaults(Config))
    descriptions = {key: field.description for key, field in fields(Config)}
    for section, (key, value) in product(_LEARNING_SECTIONS, record.config.items()):
        # If a part, such as a schedule, is not of its default kind, show all of its options.
        kind = f"{key.rpartition('.')[0]}.kind"
        has_other_kind = key.count(".") > 1 and record.config.get(kind) != default.get(kind)
        is_chosen = value != default.get(key) or has_other_kind
        if is_under(key, (section,)) and key not in _SHOWN_ELSEWHERE and value is not None and is_chosen:
            yield [key, format_value(value), descriptions.get(key) or ""]


def get_many_groups_context(groups: list[Group]) -> Tree:
    """Return the variables of ``many_groups.jinja``."""
    from .plots import MAX_CURVES_PER_ENV, MAX_CURVES_PER_IMAGE, plot_groups

    charts: list[tuple[str, list[str], list[Group]]] = []
    images: dict[str, bytes] = {}
    scored = [group for group in groups if group.final_scores]
    for env, each in groupby(scored, lambda group: group.labels[0]):
        members = list(each)
        elo_groups = list(filter(None, map(to_elo_group, members)))
        for title, plotted in [(env, members), *([(f"{env}, Elo", elo_groups)] if elo_groups else [])]:
            names = []
            for start in range(0, min(len(plotted), MAX_CURVES_PER_ENV), MAX_CURVES_PER_IMAGE):
                names.append(_get_image_name(title, list(images)))
                images[names[-1]] = plot_groups(plotted[start : start + MAX_CURVES_PER_IMAGE])
            charts.append((title, names, plotted))
    runs = [(group, record) for group in groups for record in group.records]
    return {
        "charts": charts,
        "images": images,
        "metrics": [[str(group.number), *row] for group in groups for row in summarize_metrics(group)],
        "findings": [
            [str(group.number), record.name, str(finding)]
            for group, record in runs
            for finding in record.findings or ()
        ],
        "runs": [format_run_row(group, record) for group, record in runs],
    }


def _get_image_name(title: str, taken: list[str]) -> str:
    """Return a file name that is not yet taken, even on a case-insensitive file system."""
    stem = re.sub(r"[^\w-]", "_", title).encode()[:80].decode(errors="ignore")
    while f"curves-{stem}.png".casefold() in map(str.casefold, taken):
        stem += f"-{len(taken) + 1}"
    return f"curves-{stem}.png"
