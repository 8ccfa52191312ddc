"""This module finds a job again in a sweep's directory, even if its name differs now."""

from collections.abc import Collection
from pathlib import Path

from ..config.resolve import resumed
from ..config.roles import Role
from ..config.schema import Config, has_role, plain
from ..config.tree import flatten
from ..errors import UserError
from ..runs.directory import CONFIG, Run


def earlier_job(config: Config, sweep: Path, swept: Collection[str]) -> Path | None:
    """Return the run of an earlier command that has this config, but for a budget or logging that is not
    swept.
    """
    wanted = flatten(plain(config))
    ignored = tuple(
        key for key in wanted if has_role(key, Role.BUDGET | Role.LOGGING | Role.COMPUTE) and key not in swept
    )
    plan = sweep / "multirun.yaml"  # Hydra writes it before the first job
    matches = []
    for path in sorted(sweep.glob(f"*/{CONFIG}")):
        try:
            if path.stat().st_mtime_ns >= plan.stat().st_mtime_ns:
                continue
            saved = Run(path.parent).checked_config()
            before, after = flatten(plain(saved)), flatten(plain(resumed(saved, wanted)))
        except (UserError, OSError):
            continue
        changes = [key for key in after if after[key] != before.get(key)]
        if all(key in ignored for key in changes):
            matches.append((len(changes), path.parent))
    return min(matches)[1] if matches else None
