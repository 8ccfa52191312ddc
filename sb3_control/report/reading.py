"""This module reads what it can of a run, in whatever state that is."""

import contextlib
import os
from pathlib import Path

from ..config.env import Env
from ..config.fields import Tree, defaults, flatten, validate, within
from ..config.schema import Config
from ..config.secrets import is_secret, shareable, shareable_summary, shareable_text
from ..errors import UserError
from ..runs.curve import Record, show
from ..runs.directory import SCORES, Run
from ..runs.storage import findings_in
from ..scoring.episodes import Episode, not_scored, reaches, solves

# MERGED: This module tells which task a run's scores belong to.

_OF_ANY_TASK = {"id", "kwargs", "max_episode_steps", "behavior", "others", "arguments"}
_OF_AN_UNKNOWN_PLAYER = {"executable", "editor", "group_reward", "side_channels"}


def task_of(config: Tree, meta: Tree) -> str:
    """Return text that is equal for two runs of one task, whatever their agents and their learning."""
    try:
        env = validate(Env, config.get("env", {}))
    except UserError:
        return show(config.get("env"))
    facts = env.model_dump(include=_OF_ANY_TASK if env.id else _OF_ANY_TASK | _OF_AN_UNKNOWN_PLAYER)
    facts["arguments"] = shareable({"env": {"arguments": env.arguments}})["env"]["arguments"]
    facts["parameters"] = dict(env.stages[-1])
    facts["limits"] = [code.model_dump() for code in env.wrappers if "TimeLimit" in code.target]
    facts["variables"] = meta.get("variables", {})
    known = flatten(facts).items()
    return show(
        sorted((key, show(value)) for key, value in known if value is not None and not is_secret(key))
    )


def easier_episodes(config: Tree, info: list[dict[str, float]], episodes: int) -> int:
    """Return how many of a run's first episodes were of a curriculum's easier stages."""
    with contextlib.suppress(UserError):
        env = validate(Env, config.get("env", {}))
        if env.lessons:
            final = {f"lesson/{name}": len(lessons) - 1 for name, lessons in env.lessons.items()}
            return min(
                (int(row["episode"]) - 1 for row in info if final.items() <= row.items()), default=episodes
            )
        last = len(env.stages)
        own = (int(row["episode"]) - 1 for row in info if row.get("curriculum/stage") == last)
        return min(own, default=episodes) if last > 1 else 0
    return 0


# MERGED: This module reads what it can of a run, in whatever state that is.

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
    record.curriculum_episodes = easier_episodes(config, info, len(record.scores))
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
        next((row for row in rows[record.curriculum_episodes :] if reaches(row.score, threshold)), None),
        next((row for row in rows if solves(row, threshold, window, record.curriculum_episodes)), None),
    )
