"""Reading of a run into a ``Record``, as far as the state of its files allows."""

import contextlib
import os
from pathlib import Path

from ..config.env import Env
from ..config.fields import Tree, defaults, flatten, is_under, validate
from ..config.schema import Config
from ..config.secrets import is_secret, redact_config, redact_summary, redact_text
from ..errors import UserError
from ..runs.curve import Record, format_value
from ..runs.directory import SCORES, Run
from ..runs.storage import get_findings
from ..scoring.episodes import Episode, format_unscored, reaches, solves

_ENV_FIELDS = {"id", "kwargs", "max_episode_steps", "behavior", "others", "arguments"}
_PLAYER_FIELDS = {"executable", "editor", "group_reward", "side_channels"}
"""Further fields that identify an env without an id, which is an unknown Unity player."""
_DEFAULTS = flatten(defaults(Config))
_CURRICULUM_KEYS = ("env.curriculum", "env.lessons")


def get_env_key(config: Tree, meta: Tree) -> str:
    """Return a key that is equal for runs on the same env, whatever their agents and learning settings."""
    try:
        env = validate(Env, config.get("env", {}))
    except UserError:
        return format_value(config.get("env"))
    identity = env.model_dump(include=_ENV_FIELDS if env.id else _ENV_FIELDS | _PLAYER_FIELDS)
    identity["arguments"] = redact_config({"env": {"arguments": env.arguments}})["env"]["arguments"]
    identity["parameters"] = dict(env.stages[-1])
    identity["limits"] = [code.model_dump() for code in env.wrappers if "TimeLimit" in code.target]
    identity["variables"] = meta.get("variables", {})
    known = {key: value for key, value in flatten(identity).items() if value is not None}
    return format_value([(key, format_value(known[key])) for key in sorted(known) if not is_secret(key)])


def count_curriculum_episodes(config: Tree, info: list[dict[str, float]], episodes: int) -> int:
    """Return how many of a run's first episodes were in a curriculum's easier stages."""
    with contextlib.suppress(UserError):
        env = validate(Env, config.get("env", {}))
        if env.lessons:
            final = {f"lesson/{name}": len(lessons) - 1 for name, lessons in env.lessons.items()}
        elif len(env.stages) > 1:
            final = {"curriculum/stage": len(env.stages)}
        else:
            return 0
        starts = (int(row["episode"]) - 1 for row in info if final.items() <= row.items())
        return min(starts, default=episodes)
    return 0


def read(path: Path, name: str) -> Record:
    """Read the run at ``path``.

    If a file cannot be read, the record's status is ``unreadable`` and its ``faults`` say why.
    """
    try:
        run = Run(path)
    except UserError as error:
        return Record(name, note=_redact_message(str(error), path, name, {}), faults=[str(error)])
    record = Record(name, network=str(run.meta.get("network", "")), faults=list(run.faults.values()))
    _read_scores(record, run)
    config = _read_config(record, run)
    with contextlib.suppress(UserError):  # A plot can do without them.
        record.evaluations = run.evaluations()
    with contextlib.suppress(UserError):
        record.info = [row for row in run.info() if row.get("episode", 0) <= len(record.scores)]
    summary = redact_summary(run.summary, config)
    record.path, record.findings = path, get_findings(summary) if "findings" in summary else None
    record.status = "unreadable" if record.faults else summary.get("status", "no summary")
    faults = _redact_message(" ".join(record.faults), path, name, config)
    record.note = faults or str(summary.get("error") or "")
    record.steps_taken, record.non_finite = summary.get("env_steps", 0), _describe_non_finite(summary)
    record.labels = _get_labels(run, record.config)
    record.first_at_threshold, record.solved = _find_milestones(record, summary)
    return record


def _redact_message(message: str, path: Path, name: str, config: Tree) -> str:
    """Replace the run's path in a message with its name, and remove secrets."""
    return redact_text(message.replace(f"{path}{os.sep}", f"{name}{os.sep}"), config)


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
    """Fill in the fields that depend on the config, and return the config as stored, with its secrets."""
    try:
        config = run.config()
        is_staged = any(value and is_under(key, _CURRICULUM_KEYS) for key, value in flatten(config).items())
        info = run.info() if is_staged else []
    except UserError as error:
        record.faults.append(str(error))
        return {}
    record.config = _DEFAULTS | flatten(redact_config(config))  # An older run lacks the newer options.
    record.env_key, record.source = get_env_key(config, run.meta), str(config.get("init_from"))
    record.curriculum_episodes = count_curriculum_episodes(config, info, len(record.scores))
    return config


def _describe_non_finite(summary: Tree) -> str:
    if episodes := summary.get("non_finite_lives"):
        return format_unscored(episodes)
    if (values := summary.get("non_finite_values")) and "non_finite_lives" not in summary:
        return f"Non-finite values, which this run's scores count as 0: {values:,}."
    return ""


def _get_labels(run: Run, config: Tree) -> tuple[str, str, str, str]:
    """Return the run's env, algorithm, backend and features."""
    summary = run.summary
    algo = str(config.get("algo._target_", summary.get("algo", "?"))).rpartition(".")[2].lower()
    env = config.get("env.name", summary.get("env", "?"))
    backend = summary.get("backend") or run.meta.get("backend") or "?"
    features = summary.get("features") or config.get("features") or "?"
    if run.parent() or config.get("env.behavior"):
        env = f"{env}: {config.get('env.behavior')}"
    return str(env), algo, str(backend), str(features)


def _find_milestones(record: Record, summary: Tree) -> tuple[Episode | None, Episode | None]:
    """Return the first episode at the threshold, and the episode that solved the env.

    Both come from the summary, or from the scores if there is no summary.
    """
    rows, threshold, window = record.scores, record.threshold, record.config.get("env.solve_window")
    if summary or threshold is None or not isinstance(window, int):
        by_number = {row.episode: row for row in rows}
        first, solved = (summary.get(key) or 0 for key in ("first_episode_at_threshold", "solved_episode"))
        return by_number.get(first), by_number.get(solved)
    return (
        next((row for row in rows[record.curriculum_episodes :] if reaches(row.score, threshold)), None),
        next((row for row in rows if solves(row, threshold, window, record.curriculum_episodes)), None),
    )
