"""What can be read of a run, in whatever state it is."""

import contextlib
from pathlib import Path

from ..config.schema import Config
from ..config.tree import Tree, defaults, flatten
from ..errors import UserError
from ..runs.directory import SCORES, Run
from ..runs.findings import findings_in
from ..scoring import Episode, reaches, solves
from .groups import Record

_DEFAULTS = flatten(defaults(Config))


def read(path: Path, name: str) -> Record:
    """A run with a file that cannot be read is ``unreadable``, and its ``faults`` say why."""
    try:
        run = Run(path)
    except UserError as error:
        return Record(name, note=str(error), faults=[str(error)])
    record = Record(name, network=str(run.meta.get("network", "")), faults=list(run.faults.values()))
    try:
        record.scores = run.scores()
        if len(record.scores) < (count := run.summary.get("episodes", 0)):
            record.faults.append(f"{path / SCORES} has only {len(record.scores)} of {count} episodes.")
            record.scores = []
    except UserError as error:
        record.faults.append(str(error))
    try:
        record.config = _DEFAULTS | flatten(run.config())  # an older run lacks the newer options
    except UserError as error:
        record.faults.append(str(error))
    with contextlib.suppress(UserError):  # a plot can do without them
        record.evaluations = run.evaluations()
    record.path, record.findings = path, findings_in(run.summary) if "findings" in run.summary else None
    record.status = "unreadable" if record.faults else run.summary.get("status", "no summary")
    record.note = " ".join(record.faults) or str(run.summary.get("error") or "")
    record.labels = _labels(run, record.config)
    record.first, record.solved = _milestones(record, run.summary)
    return record


def _labels(run: Run, config: Tree) -> tuple[str, str, str, str]:
    summary = run.summary
    algo = str(config.get("algo._target_", summary.get("algo", "?"))).rpartition(".")[2].lower()
    task = config.get("env.name", summary.get("env", "?"))
    backend = summary.get("backend") or run.meta.get("backend") or "?"
    features = summary.get("features") or config.get("features") or "?"
    return str(task), algo, str(backend), str(features)


def _milestones(record: Record, summary: Tree) -> tuple[Episode | None, Episode | None]:
    """The first episode at the threshold, and the solving one."""
    rows, threshold, window = record.scores, record.threshold, record.config.get("env.solve_window")
    if summary or threshold is None or not isinstance(window, int):
        by_number = {row.episode: row for row in rows}
        first, solved = (summary.get(key) or 0 for key in ("first_episode_at_threshold", "solved_episode"))
        return by_number.get(first), by_number.get(solved)
    return (
        next((row for row in rows if reaches(row.score, threshold)), None),
        next((row for row in rows if solves(row, threshold, window)), None),
    )
