"""Access to the W&B client: its settings, opening a run, logging the model, and its local logs.

Settings and credentials come from the client, so that none of its rules are duplicated here. Each time a run
is started or resumed, the client writes a separate local log, called a part.
"""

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
from ..config.secrets import mask_secrets, redact_config, redact_summary
from ..config.yaml_file import to_yaml
from ..errors import UserError
from ..runs.directory import CONFIG, SUMMARY, Run
from ..utils import files

if TYPE_CHECKING:
    import wandb

Mode = Literal["online", "offline", "disabled"]

TIMEOUT = 15.0
"""Seconds to wait for the W&B server at the start of a run. Finishing waits four times as long."""
_MAX_NAME_LENGTH = 128
_DEFAULTS: Tree = {
    "silent": True,
    "console": "off",
    "init_timeout": TIMEOUT,
    "login_timeout": TIMEOUT,
    "finish_timeout": 4 * TIMEOUT,
}
"""Client settings that apply unless the user has set them."""
_PRIVATE: Tree = {"x_disable_meta": True, "disable_git": True}
"""Settings that stop the client from sending the command line, Python and program paths, and git remote."""

# A log is a header, and then records in LevelDB's framing: fragments that never cross a block.
_HEADER, _BLOCK, _FRAME = 7, 32768, struct.Struct("<IHB")
_FULL, _LAST = 1, 4


def client_settings() -> "wandb.Settings":
    """Read the client's current settings. The client itself reads them only once per process."""
    import wandb
    from wandb.sdk import wandb_setup

    try:
        with contextlib.redirect_stderr(io.StringIO()):  # The client lists its files on every call.
            settings = wandb.Settings(settings_system=wandb_setup.singleton().settings.settings_system)
            settings.update_from_system_settings()
        settings.update_from_env_vars(dict(os.environ))
    except (ValueError, wandb.Error) as error:
        reason = " ".join(str(error).split()).partition(" [type=")[0]
        raise UserError(f"W&B refuses a WANDB_* variable or its settings file: {reason}") from None
    return settings


def resolve_mode(settings: Wandb) -> Mode:
    """Return the mode to log in. ``auto`` follows the client, and is offline without credentials."""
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
    """Check for credentials without contacting the server, which ``wandb.login`` would do."""
    import wandb
    from wandb.sdk.lib.wbauth import authenticate_session

    try:
        found = authenticate_session(
            host=client.base_url, source="sb3_control", prompt=False, update_session=False
        )
    except wandb.Error:  # The key is malformed. Starting the run reports that, and logs offline.
        return True
    return found is not None


def fill_from_client(options: Wandb, typed: Collection[str]) -> Wandb:
    """Fill in the client's value for each option that is at its default and not named in ``typed``."""
    if options.mode == "disabled":
        return options
    client, default = client_settings(), Wandb()
    client_values = {
        "project": client.project,
        "entity": client.entity,
        "name": client.run_name,
        "group": client.run_group,
        "tags": list(client.run_tags or ()),
    }
    at_default = {name for name in client_values if getattr(options, name) == getattr(default, name)}
    unset = at_default - set(typed)
    if client.sweep_id:  # A sweep's runs go to its project, regardless of the options.
        unset |= {"project", "entity"}
    updates = {name: client_values[name] for name in unset if client_values[name]}
    return validate(Wandb, options.model_dump() | updates, "wandb.")


def get_root(run: Run) -> Path:
    """Return the directory that holds the client's ``wandb`` folder."""
    import wandb

    return Path(wandb.env.get_dir() or run.path)


def get_public_config(run: Run) -> Tree:
    """Return the config to send to W&B, without secrets or local paths."""
    labels = {"backend": run.summary["backend"], "algorithm": run.summary.get("algo")}
    return redact_config(run.config()) | labels


def open_run(options: Wandb, run: Run, mode: Mode, resume: bool) -> "wandb.Run":
    """Start or resume the W&B run, with ``env_steps`` as the x axis. It does not become ``wandb.run``."""
    import wandb

    current, config, public = client_settings(), run.config(), get_public_config(run)
    explicit = {name: getattr(current, name) for name in _DEFAULTS if name in current.model_fields_set}
    try:
        client = wandb.init(
            mode=mode,
            id=run.meta["wandb_id"],
            resume="allow" if resume else None,
            dir=get_root(run).resolve(),  # W&B's service has its own working directory.
            project=options.project,
            entity=options.entity,
            name=_shorten(mask_secrets(options.name or run.path.resolve().name, config)),
            group=options.group and _shorten(options.group),
            notes=public.get("note"),
            tags=options.tags or None,
            config=public,
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(
                **_DEFAULTS | explicit | _PRIVATE, base_url=current.base_url, finish_timeout_raises=True
            ),
        )
    except Exception:
        _release_id(run.meta["wandb_id"])
        raise
    client.define_metric("env_steps")
    client.define_metric("*", step_metric="env_steps")
    return client


def _release_id(run_id: str) -> None:
    """Release the id that a failed ``wandb.init`` leaves in use. No public call does this."""
    from wandb.sdk import wandb_setup

    with contextlib.suppress(Exception):
        wandb_setup.singleton().assert_service().inform_finish(run_id=run_id)


def _shorten(name: str) -> str:
    """Truncate a name to W&B's limit, with a hash that keeps long names distinct."""
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[: _MAX_NAME_LENGTH - 7]}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:6]}"


def log_model(client: "wandb.Run", run: Run, scratch: Path) -> None:
    """Log an artifact that is a run directory with only the best policy.

    The client sends each file's local path to the server, and that must not reveal the user's home directory.
    So the files are staged in ``scratch`` when online, and get relative paths when offline.
    """
    import wandb

    folder = Path(client.dir, "model") if client.offline else scratch
    copies = [_stage_file(path, run, folder) for path in run.best_model_files()]
    # A sync skips an artifact whose files it cannot find. So log one record for a sync from this working
    # directory, and one for a sync from inside the run directory, wherever it has been copied.
    bases = dict.fromkeys([Path.cwd(), get_root(run).resolve()]) if client.offline else [None]
    for base in bases if copies else ():
        artifact = wandb.Artifact(f"model-{client.id}", type="model", metadata=get_public_summary(run))
        for copy in copies:
            name = copy.relative_to(folder).as_posix()
            entry = artifact.add_file(str(copy), name=name, policy="immutable", skip_cache=True)
            entry.local_path = _make_relative(copy, base) if base else entry.local_path
        client.log_artifact(artifact, aliases=["best"])
    for copy in copies if client.offline else ():  # Run files upload from any sync directory.
        client.save(glob.escape(str(copy)), base_path=client.dir, policy="end")


def _make_relative(path: Path, base: Path) -> str:
    """Return ``path`` relative to ``base``.

    If that would reveal the home directory or cross drives, return a placeholder, which a sync skips.
    """
    with contextlib.suppress(ValueError):
        if base.is_relative_to(Path.home()) or not path.is_relative_to(Path.home()):
            return os.path.relpath(path, base)
    return f"elsewhere/{path.name}"


def _stage_file(path: Path, run: Run, folder: Path) -> Path:
    """Copy a file to ``folder``, where further training cannot change it, without secrets or local paths."""
    copy = folder / path.relative_to(run.path)
    copy.parent.mkdir(parents=True, exist_ok=True)
    if path.name == CONFIG:
        files.write_text(copy, to_yaml(redact_config(run.config())))
    elif path.name == SUMMARY:
        files.write_text(copy, json.dumps(get_public_summary(run), indent=2) + "\n")
    else:
        shutil.copyfile(path, copy)
    return copy


def get_public_summary(run: Run) -> Tree:
    """Return the summary to send to W&B, without secrets or local paths."""
    return redact_summary(run.summary, run.config())


class Progress(NamedTuple):
    """Last W&B step and last episode in a part."""

    step: int
    episode: int


def _find_logs(run: Run) -> list[Path]:
    logs = get_root(run).glob("wandb/*run-2*/*.wandb")
    return sorted(path for path in logs if path.stem == f"run-{run.meta['wandb_id']}")


def is_offline(part: Path) -> bool:
    return part.name.startswith("offline")


def find_unsent(run: Run) -> list[Path]:
    """Return the unsynced parts that were logged offline or during an outage."""
    waiting = (path.parent for path in _find_logs(run) if not path.with_suffix(".wandb.synced").exists())
    return [part for part in waiting if is_offline(part) or part.name in run.meta.get("wandb_unsent", [])]


def repair_logs(run: Run) -> list[Progress]:
    """Repair the log of each part, and return how far each got.

    A kill leaves a truncated record, at which a sync would fail, so it is removed. So are empty logs.
    """
    progress = []
    for path in _find_logs(run):
        records, end = read_log(path)
        if not records:
            path.unlink()
        elif end < path.stat().st_size:
            os.truncate(path, end)
        progress.append(_read_progress(records))
    return progress


def read_log(path: Path) -> tuple[list[bytes], int]:
    """Return the complete records of a log, and the byte offset at which they end."""
    data = path.read_bytes()
    records: list[bytes] = []
    fragments, offset, end = b"", _HEADER, _HEADER
    while True:
        if (capacity := _BLOCK - offset % _BLOCK) < _FRAME.size:  # Skip the padding at the end of a block.
            offset += capacity
        if offset + _FRAME.size > len(data):
            return records, end
        _, size, kind = _FRAME.unpack_from(data, offset)
        offset += _FRAME.size + size
        fragments += data[offset - size : offset]
        if kind in (_FULL, _LAST) and offset <= len(data):
            records.append(fragments)
            fragments, end = b"", offset


def _read_progress(records: list[bytes]) -> Progress:
    from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

    step = -1
    for record in reversed(records):
        items = Record.FromString(record).history.item
        row = {item.key or "/".join(item.nested_key): item.value_json for item in items}
        step = max(step, json.loads(row.get("_step", "-1")))
        if "score/mean" in row:
            return Progress(step, json.loads(row["episode"]))
    return Progress(step, 0)
