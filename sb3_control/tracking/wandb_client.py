"""This module opens a run in W&B's client, and hands it the best model."""

import contextlib
import glob
import hashlib
import io
import json
import os
import shutil
import struct
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from ..config.fields import Tree, validate
from ..config.schema import Wandb
from ..config.secrets import shareable, shareable_summary, without_secrets
from ..config.yaml_file import as_yaml
from ..errors import UserError
from ..runs.directory import CONFIG, SUMMARY, Run
from ..utils import files

# MERGED: This module asks W&B's client for its settings and credentials, and copies none of its rules.

if TYPE_CHECKING:
    import wandb

Mode = Literal["online", "offline", "disabled"]


def client_settings() -> "wandb.Settings":
    """Return the settings as they are now. The client itself reads them once in a process."""
    import wandb
    from wandb.sdk import wandb_setup

    try:
        with contextlib.redirect_stderr(io.StringIO()):  # It names the files at every call.
            settings = wandb.Settings(settings_system=wandb_setup.singleton().settings.settings_system)
            settings.update_from_system_settings()
        settings.update_from_env_vars(dict(os.environ))
    except (ValueError, wandb.Error) as error:
        reason = " ".join(str(error).split()).partition(" [type=")[0]
        raise UserError(f"W&B refuses a WANDB_* variable or its settings file: {reason}") from None
    return settings


def resolve_mode(settings: Wandb) -> Mode:
    if settings.mode in ("offline", "disabled"):
        return "offline" if settings.mode == "offline" else "disabled"
    client = client_settings()
    if settings.mode == "auto" and client.mode in ("disabled", "offline", "dryrun"):
        return "disabled" if client.mode == "disabled" else "offline"
    if _has_credentials(client):
        return "online"
    if settings.mode == "online":
        raise UserError("wandb.mode=online needs credentials: run `wandb login`, or set WANDB_API_KEY.")
    return "offline"


def _has_credentials(client: "wandb.Settings") -> bool:
    """``wandb.login`` would do, but it calls the server."""
    import wandb
    from wandb.sdk.lib.wbauth import authenticate_session

    try:
        found = authenticate_session(
            host=client.base_url, source="sb3_control", prompt=False, update_session=False
        )
    except wandb.Error:  # The key has the wrong form. Starting the run reports that, and logs offline.
        return True
    return found is not None


def completed(options: Wandb, typed: Collection[str]) -> Wandb:
    """Take the client's choice for each option that is neither ``typed`` nor changed from its default."""
    if options.mode == "disabled":
        return options
    client, default = client_settings(), Wandb()
    theirs = {
        "project": client.project,
        "entity": client.entity,
        "name": client.run_name,
        "group": client.run_group,
        "tags": list(client.run_tags or ()),
    }
    open_ = {
        name for name in theirs if name not in typed and getattr(options, name) == getattr(default, name)
    }
    if client.sweep_id:  # A sweep's runs go to its project, whatever we ask.
        open_ |= {"project", "entity"}
    taken = {name: theirs[name] for name in open_ if theirs[name]}
    return validate(Wandb, options.model_dump() | taken, "wandb.")


# MERGED: This module opens a run in W&B's client, and hands it the best model.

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


# MERGED: The client keeps a local log, called a part, for each time that a run was started.

# A log is a header, and then records in LevelDB's framing: fragments that never cross a block.
_HEADER, _BLOCK, _FRAME = 7, 32768, struct.Struct("<IHB")
_WHOLE, _LAST = 1, 4


class Progress(NamedTuple):
    step: int
    episode: int


def _logs(run: Run) -> list[Path]:
    logs = root_of(run).glob("wandb/*run-2*/*.wandb")
    return sorted(path for path in logs if path.stem == f"run-{run.meta['wandb_id']}")


def is_offline(part: Path) -> bool:
    return part.name.startswith("offline")


def unsent(run: Run) -> list[Path]:
    """Return the parts that were logged offline or into an outage, and are not synced."""
    waiting = (path.parent for path in _logs(run) if not path.with_suffix(".wandb.synced").exists())
    return [part for part in waiting if is_offline(part) or part.name in run.meta.get("wandb_unsent", [])]


def repair_logs(run: Run) -> list[Progress]:
    """Return how far each part got.

    A kill leaves half a record, at which a sync would give up: that is cut off.
    """
    found = []
    for path in _logs(run):
        records, end = read_log(path)
        if not records:
            path.unlink()
        elif end < path.stat().st_size:
            os.truncate(path, end)
        found.append(_progress(records))
    return found


def read_log(path: Path) -> tuple[list[bytes], int]:
    """Return the whole records, and the byte at which they end."""
    data = path.read_bytes()
    records: list[bytes] = []
    fragments, at, end = b"", _HEADER, _HEADER
    while True:
        if (capacity := _BLOCK - at % _BLOCK) < _FRAME.size:
            at += capacity
        if at + _FRAME.size > len(data):
            return records, end
        _, size, kind = _FRAME.unpack_from(data, at)
        at += _FRAME.size + size
        fragments += data[at - size : at]
        if kind in (_WHOLE, _LAST) and at <= len(data):
            records.append(fragments)
            fragments, end = b"", at


def _progress(records: list[bytes]) -> Progress:
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    step = -1
    for record in reversed(records):
        items = Record.FromString(record).history.item
        row = {item.key or "/".join(item.nested_key): item.value_json for item in items}
        step = max(step, json.loads(row.get("_step", "-1")))
        if "score/mean" in row:
            return Progress(step, json.loads(row["episode"]))
    return Progress(step, 0)
