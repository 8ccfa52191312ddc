"""This module opens a run in W&B's client, and hands it the best model."""

import contextlib
import glob
import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from .. import files
from ..config.schema import Wandb
from ..config.secrets import shareable, shareable_summary, without_secrets
from ..config.tree import Tree
from ..config.yaml_file import as_yaml
from ..runs.directory import CONFIG, SUMMARY, Run
from .wandb_settings import Mode, client_settings

if TYPE_CHECKING:
    import wandb

TIMEOUT = 15.0
"""The start may wait so many seconds for W&B's server. The end may wait four times as long."""
_LONGEST_NAME = 128
_UNLESS_CHOSEN: Tree = {
    "silent": True,
    "console": "off",
    "init_timeout": TIMEOUT,
    "login_timeout": TIMEOUT,
    "finish_timeout": 4 * TIMEOUT,
}
_PRIVATE: Tree = {"x_disable_meta": True, "disable_git": True}
"""The client would send the command line, the paths of Python and the program, and the git remote."""


def root_of(run: Run) -> Path:
    """Return the directory that holds the client's ``wandb`` folder."""
    import wandb

    return Path(wandb.env.get_dir() or run.path)


def config_of(run: Run) -> Tree:
    return {
        **shareable(run.config()),
        "backend": run.summary["backend"],
        "algorithm": run.summary.get("algo"),
    }


def open_run(options: Wandb, run: Run, mode: Mode, resume: bool) -> "wandb.Run":
    import wandb

    theirs, config, shown = client_settings(), run.config(), config_of(run)
    chosen = {name: getattr(theirs, name) for name in _UNLESS_CHOSEN if name in theirs.model_fields_set}
    try:
        client = wandb.init(
            mode=mode,
            id=run.meta["wandb_id"],
            resume="allow" if resume else None,
            dir=root_of(run).resolve(),  # W&B's service has a working directory of its own
            project=options.project,
            entity=options.entity,
            name=_shortened(without_secrets(options.name or run.path.resolve().name, config)),
            group=options.group and _shortened(options.group),
            notes=shown.get("note"),
            tags=options.tags or None,
            config=shown,
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(
                **_UNLESS_CHOSEN | chosen | _PRIVATE, base_url=theirs.base_url, finish_timeout_raises=True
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
    """Return a name within W&B's limit. A hash keeps long names apart."""
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME - 7]}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:6]}"


def log_model(client: "wandb.Run", run: Run, scratch: Path) -> None:
    """Log an artifact that is a run directory with the best policy alone.

    The client sends the server each file's local path, which must not show the user's home. So online the
    files wait in ``scratch``, and offline their paths are relative.
    """
    import wandb

    folder = Path(client.dir, "model") if client.offline else scratch
    copies = [_copied(path, run, folder) for path in run.best_model_files()]
    # A sync skips an artifact whose files it cannot find. One record serves a sync from this working
    # directory, and one a sync from within the run, wherever that has been copied to.
    bases = dict.fromkeys([Path.cwd(), root_of(run).resolve()]) if client.offline else [None]
    for base in bases if copies else ():
        artifact = wandb.Artifact(f"model-{client.id}", type="model", metadata=summary_of(run))
        for copy in copies:
            name = copy.relative_to(folder).as_posix()
            entry = artifact.add_file(str(copy), name=name, policy="immutable", skip_cache=True)
            entry.local_path = _relative(copy, base) if base else entry.local_path
        client.log_artifact(artifact, aliases=["best"])
    for copy in copies if client.offline else ():  # These arrive from wherever it is synced.
        client.save(glob.escape(str(copy)), base_path=client.dir, policy="end")


def _relative(path: Path, base: Path) -> str:
    """From outside the home, or from another drive, there is no such path, and the record stays unused."""
    with contextlib.suppress(ValueError):
        if base.is_relative_to(Path.home()) or not path.is_relative_to(Path.home()):
            return os.path.relpath(path, base)
    return f"elsewhere/{path.name}"


def _copied(path: Path, run: Run, folder: Path) -> Path:
    """Copy a file to where further training does not change it, without its secrets and paths."""
    copy = folder / path.relative_to(run.path)
    copy.parent.mkdir(parents=True, exist_ok=True)
    if path.name == CONFIG:
        files.write_text(copy, as_yaml(shareable(run.config())))
    elif path.name == SUMMARY:
        files.write_text(copy, json.dumps(summary_of(run), indent=2) + "\n")
    else:
        shutil.copyfile(path, copy)
    return copy


def summary_of(run: Run) -> Tree:
    return shareable_summary(run.summary, run.config())
