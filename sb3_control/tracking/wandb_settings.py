"""This module asks W&B's client for its settings and credentials, and copies none of its rules."""

import contextlib
import io
import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Literal

from ..config.schema import Wandb
from ..config.tree import validate
from ..errors import UserError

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
