"""This module reads what it can of a run, in whatever state that is."""

import contextlib
import os
from pathlib import Path

from ..config.schema import Config
from ..config.secrets import shareable, shareable_summary, shareable_text
from ..config.tree import Tree, defaults, flatten, within
from ..errors import UserError
from ..runs.directory import SCORES, Run
from ..runs.findings import findings_in
from ..scoring import Episode, not_scored, reaches, solves
from .record import Record
from .task import easier_episodes, task_of

_DEFAULTS = flatten(defaults(Config))
_STAGED = ("env.curriculum", "env.lessons")


def read(path: Path, name: str) -> Record:
    """A run with a file that cannot be read is ``unreadable``, and its ``faults`` say why."""
    try:
        run = Run(path)
    except UserError as error:
        return Record(name, note=_shown(str(error), path, name, {}), faults=[str(error)])
    record = Record(name, network=str(run.meta.get("network", "")), faults=list(run.faults.values()))
    _read_scores(record, run)
    config = _read_config(record, run)
    with contextlib.suppress(UserError):  # A plot can do without them.
        record.evaluations = run.evaluations()
    with contextlib.suppress(UserError):
        record.info = [row for row in run.info() if row.get("episode", 0) <= len(record.scores)]
    summary = shareable_summary(run.summary, config)
    record.path, record.findings = path, findings_in(summary) if "findings" in summary else None
    record.status = "unreadable" if record.faults else summary.get("status", "no summary")
    record.note = _shown(" ".join(record.faults), path, name, config) or str(summary.get("error") or "")
    record.steps_taken, record.non_finite = summary.get("env_steps", 0), _non_finite(summary)
    record.labels = _labels(run, record.config)
    record.first, record.solved = _milestones(record, summary)
    return record


def _shown(message: str, path: Path, name: str, config: Tree) -> str:
    return shareable_text(message.replace(f"{path}{os.sep}", f"{name}{os.sep}"), config)


def _read_scores(record: Record, run: Run) -> None:
    try:
        record.scores = run.scores()
    except UserError as error:
        record.faults.append(str(error))
        return
    if len(record.scores) < (count := run.summary.get("episodes", 0)):
        record.faults.append(f"{run.path / SCORES} has only {len(record.scores)} of {count} episodes.")
        record.scores = []


def _read_config(record: Record, run: Run) -> Tree:
    """Return it as it is stored, secrets included."""
    try:
        config = run.config()
        info = (
            run.info()
            if any(value and within(key, _STAGED) for key, value in flatten(config).items())
            else []
        )
    except UserError as error:
        record.faults.append(str(error))
        return {}
    record.config = _DEFAULTS | flatten(shareable(config))  # An older run lacks the newer options.
    record.task, record.source = task_of(config, run.meta), str(config.get("init_from"))
    record.easier = easier_episodes(config, info, len(record.scores))
    return config


def _non_finite(summary: Tree) -> str:
    if lives := summary.get("non_finite_lives"):
        return not_scored(lives)
    if (values := summary.get("non_finite_values")) and "non_finite_lives" not in summary:
        return f"Non-finite values, which this run's scores count as 0: {values:,}."
    return ""


def _labels(run: Run, config: Tree) -> tuple[str, str, str, str]:
    summary = run.summary
    algo = str(config.get("algo._target_", summary.get("algo", "?"))).rpartition(".")[2].lower()
    task = config.get("env.name", summary.get("env", "?"))
    backend = summary.get("backend") or run.meta.get("backend") or "?"
    features = summary.get("features") or config.get("features") or "?"
    if run.parent() or config.get("env.behavior"):
        task = f"{task}: {config.get('env.behavior')}"
    return str(task), algo, str(backend), str(features)


def _milestones(record: Record, summary: Tree) -> tuple[Episode | None, Episode | None]:
    """Return the first episode at the threshold, and the solving one."""
    rows, threshold, window = record.scores, record.threshold, record.config.get("env.solve_window")
    if summary or threshold is None or not isinstance(window, int):
        by_number = {row.episode: row for row in rows}
        first, solved = (summary.get(key) or 0 for key in ("first_episode_at_threshold", "solved_episode"))
        return by_number.get(first), by_number.get(solved)
    return (
        next((row for row in rows[record.easier :] if reaches(row.score, threshold)), None),
        next((row for row in rows if solves(row, threshold, window, record.easier)), None),
    )
