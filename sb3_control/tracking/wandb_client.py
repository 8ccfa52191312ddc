"""Opens a run in W&B's client, and hands it the best model."""

import contextlib
import glob
import hashlib
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.schema import Wandb
from ..config.tree import Tree
from ..runs.directory import Run
from .wandb_account import Mode, client_settings

if TYPE_CHECKING:
    import wandb

TIMEOUT = 15.0
"""Seconds that the start may wait for W&B's server. The end may wait four times as long."""
_LONGEST_NAME = 128
_UNLESS_CHOSEN: Tree = {
    "silent": True,
    "console": "off",
    "init_timeout": TIMEOUT,
    "login_timeout": TIMEOUT,
    "finish_timeout": 4 * TIMEOUT,
}


def root_of(run: Run) -> Path:
    """The directory that holds the client's ``wandb`` folder."""
    import wandb

    return Path(wandb.env.get_dir() or run.path)


def open_run(options: Wandb, run: Run, mode: Mode, resume: bool) -> "wandb.Run":
    import wandb

    theirs, summary = client_settings(), run.summary
    chosen = {name: getattr(theirs, name) for name in _UNLESS_CHOSEN if name in theirs.model_fields_set}
    try:
        client = wandb.init(
            mode=mode,
            id=run.meta["wandb_id"],
            resume="allow" if resume else None,
            dir=root_of(run).resolve(),  # W&B's service has a working directory of its own
            project=options.project,
            entity=options.entity,
            name=_shortened(options.name or run.path.resolve().name),
            group=options.group and _shortened(options.group),
            notes=run.config().get("note"),
            tags=options.tags or None,
            config={**run.config(), "backend": summary["backend"], "algorithm": summary.get("algo")},
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(
                **_UNLESS_CHOSEN | chosen, base_url=theirs.base_url, finish_timeout_raises=True
            ),
        )
    except Exception:
        _free(run.meta["wandb_id"])
        raise
    client.define_metric("env_steps")
    client.define_metric("*", step_metric="env_steps")
    return client


def _free(run_id: str) -> None:
    """A start that failed leaves its id in use, and no public call frees it."""
    from wandb.sdk import wandb_setup

    with contextlib.suppress(Exception):
        wandb_setup.singleton().assert_service().inform_finish(run_id=run_id)


def _shortened(name: str) -> str:
    """Within W&B's limit. A hash keeps long names apart."""
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 7]}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:6]}"


def log_model(client: "wandb.Run", run: Run) -> None:
    """As an artifact that is a run directory, with the best policy alone."""
    import wandb

    if not (paths := run.best_model_files()):
        return
    copies = {path.relative_to(run.path).as_posix(): _copied(path, run, client) for path in paths}
    # The client records where a file lies, and a sync skips an artifact whose files are not there.
    # So offline there are two records: for this machine, and for a sync from within a copy of the run.
    for base in (None, root_of(run).resolve()) if client.offline else (None,):
        artifact = wandb.Artifact(f"model-{client.id}", type="model", metadata=run.summary)
        for name, copy in copies.items():
            entry = artifact.add_file(str(copy), name=name, policy="immutable", skip_cache=True)
            entry.local_path = os.path.relpath(copy, base) if base else entry.local_path
        client.log_artifact(artifact, aliases=["best"])
    for copy in copies.values() if client.offline else ():  # these arrive from wherever it is synced
        client.save(glob.escape(str(copy)), base_path=client.dir, policy="end")


def _copied(path: Path, run: Run, client: "wandb.Run") -> Path:
    """Among the client's own files, where training on does not change it."""
    copy = Path(client.dir, "model", path.relative_to(run.path))
    copy.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copyfile(path, copy))
