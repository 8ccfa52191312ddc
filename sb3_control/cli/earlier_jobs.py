"""Finds a job again in a sweep's directory, though other options vary now and its name differs."""

from collections.abc import Collection
from pathlib import Path

from ..config.resolve import resumed
from ..config.schema import Config, plain
from ..config.tree import flatten, within
from ..errors import UserError
from ..runs.directory import CONFIG, Run

_MAY_CHANGE = ("episodes", "max_env_steps", "stop_on_solve", "threads", "console", "checkpoint", "wandb")


def earlier_job(config: Config, sweep: Path, swept: Collection[str]) -> Path | None:
    """The run of an earlier command that has this config, but for a budget or logging that is not swept."""
    wishes = flatten(plain(config))
    ignored = tuple(key for key in wishes if within(key, _MAY_CHANGE) and key not in swept)
    plan = sweep / "multirun.yaml"  # Hydra writes it before the first job
    matches = []
    for path in sorted(sweep.glob(f"*/{CONFIG}")):
        try:
            if path.stat().st_mtime_ns >= plan.stat().st_mtime_ns:
                continue
            saved = Run(path.parent).checked_config()
            before, after = flatten(plain(saved)), flatten(plain(resumed(saved, wishes)))
        except (UserError, OSError):
            continue
        changes = [key for key in after if after[key] != before.get(key)]
        if all(key in ignored for key in changes):
            matches.append((len(changes), path.parent))
    return min(matches)[1] if matches else None
