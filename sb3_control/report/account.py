"""The report on one run, or on one group of seeds, as a course or a colleague asks for it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean, pstdev

from ..config.schema import Config
from ..config.tree import defaults, fields, flatten, within
from . import networks
from .blocks import Block, Chart, Command, Heading, Picture, Table, Text
from .curve import curve_of
from .groups import Group
from .record import Record, show
from .statistics import central, interval
from .tables import RUN_HEADER, run_cells

_LEARNING = ("algo", "net", "optim", "noise", "replay", "normalize", "reward_scale", "init_from", "env")
_SAID_ELSEWHERE = ("algo.policy", "env.name", "env.executable")


@dataclass
class Showcase:
    """What it takes more than reading the runs to know."""

    scores: list[list[float]] = field(default_factory=list)
    """The noise-free episodes of each run's best policy."""
    backend: str = ""
    obstacle: str = ""
    """Why no policy was played."""
    clip: bytes | None = None
    command: str | None = None


def account(group: Group, showcase: Showcase) -> Iterator[Block]:
    first = group.records[0]
    yield Text(result(group))
    for record in group.records:
        if record.left_out:
            yield Text(f"{record.name} is left out: {record.left_out}.")
        if record.non_finite:
            yield Text(f"{record.name}: {record.non_finite}")
    yield from (Text(f"Note: {remark}") for remark in group.remarks)
    if curve := curve_of(group.drawn, first.threshold):
        yield Heading("Scores")
        yield Chart([group], Picture("report-curve.png", curve, "The learning curve"), in_detail=True)
        yield Text(
            "An episode's score is the mean return of all agents in training, exploration included.", True
        )
    yield Heading("Without noise")
    yield Text(_noise_free(group, showcase))
    if showcase.clip:
        yield Picture("report-clip.gif", showcase.clip, "A clip of the best policy")
    yield Heading("Findings")
    yield from _findings(group)
    if layers := networks.layers(first.network):
        yield from (Heading("Networks"), Table(networks.HEADER, layers))
    if first.config:
        yield from (Heading("Settings"), Table(("Option", "Value", "Meaning"), list(_settings(first))))
    if showcase.command:
        yield from (Heading("To repeat it"), Command(showcase.command))
    yield from (
        Heading("Runs"),
        Table(RUN_HEADER[1:], [run_cells(group, each)[1:] for each in group.records]),
    )


def result(group: Group) -> str:
    task, algo, backend, features = group.labels
    runs, labels = group.contenders, f"(backend: {backend}, features: {features})"
    if not group.finals:
        return f"{algo.upper()} on {task} has no final score to show {labels}."
    low, high = interval(group.finals)
    final = f"a final score of {central(group.finals):.2f}{' so far' * group.is_provisional}"
    final += "" if low is None else f" (95% interval {low:.2f} to {high:.2f})"
    count, episode, _ = group.reach("solved")
    seeds = f" on {count} of {len(runs)} seeds" if len(runs) > 1 else ""
    if count:
        when = f" at episode {episode:g}{' in the median' * (len(runs) > 1)}" if episode else ""
        return f"{algo.upper()} solved {task}{seeds}{when}, and has {final} {labels}."
    played = (
        f"{max(len(run.scores) for run in runs):,} episode(s){f' on {len(runs)} seeds' * (len(runs) > 1)}"
    )
    if runs[0].threshold is None:
        return f"{algo.upper()} on {task} has {final} after {played} {labels}."
    rule = f"an average of {runs[0].threshold:g} over {runs[0].config.get('env.solve_window')} episodes"
    return (
        f"{algo.upper()} has {final} after {played}, and has not solved {task}, which takes {rule} {labels}."
    )


def _noise_free(group: Group, showcase: Showcase) -> str:
    if runs := showcase.scores:
        whose, values = (
            ("The best policy scores", runs[0])
            if len(runs) == 1
            else (f"The best policies of {len(runs)} seeds score", list(map(fmean, runs)))
        )
        return (
            f"{whose} {fmean(values):.2f} (std {pstdev(values):.2f}) "
            f"over {len(runs[0])} fresh episode(s) (backend: {showcase.backend})."
        )
    latest = [row["mean"] for record in group.drawn for row in record.evaluations[-1:] if "mean" in row]
    if latest:
        return f"The last evaluation during training scored {fmean(latest):.2f}."
    return f"Not measured. {showcase.obstacle} eval.every=N measures it during training."


def _findings(group: Group) -> Iterator[Block]:
    for record in group.records:
        seed = f"Seed {record.config.get('seed')}: " if len(group.records) > 1 else "Found "
        yield from (Text(f"{seed}{finding}") for finding in record.findings or ())
    if any(record.findings is None for record in group.records):
        yield Text("Not all were diagnosed in training. python -m sb3_control.diagnose does it afterwards.")
    elif not group.codes:
        yield Text("The diagnosis found nothing wrong.")


def _settings(record: Record) -> Iterator[list[str]]:
    """The algorithm's arguments, and whatever else bears on learning and is not at its default."""
    usual, meanings = flatten(defaults(Config)), {key: field.description for key, field in fields(Config)}
    for section, (key, value) in product(_LEARNING, record.config.items()):
        kind = f"{key.rpartition('.')[0]}.kind"
        is_chosen = value != usual.get(key) or (
            key.count(".") > 1 and record.config.get(kind) != usual.get(kind)
        )
        if within(key, (section,)) and key not in _SAID_ELSEWHERE and value is not None and is_chosen:
            yield [key, show(value), meanings.get(key) or ""]
