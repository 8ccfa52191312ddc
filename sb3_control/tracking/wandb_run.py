"""A run in Weights & Biases. Whatever goes wrong there, training goes on."""

import contextlib
import logging
import netrc
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlsplit

from ..config.schema import Wandb
from ..config.tree import Tree
from ..errors import UserError
from ..runs.writer import RunWriter
from .base import Tracker
from .console import shell_argument

if TYPE_CHECKING:
    import wandb
    from stable_baselines3.common.logger import KVWriter

Mode = Literal["online", "offline", "disabled"]
log = logging.getLogger("sb3_control")
TIMEOUT = 15.0
"""Seconds that the start may wait for W&B's server. The end may wait four times as long."""


class WandbRun(Tracker):
    """The x axis is the metric ``env_steps``, so a resumed run can log steps again that W&B has seen."""

    def __init__(self, settings: Wandb, run: RunWriter) -> None:
        self.settings, self.run = settings, run
        self.started = False
        self._client: wandb.Run | None = None
        self._warned = False

    @property
    def active(self) -> bool:
        return self._client is not None

    @staticmethod
    def resolve_mode(settings: Wandb) -> Mode:
        mode = settings.mode
        if mode == "auto" and os.environ.get("WANDB_MODE") in ("offline", "dryrun", "disabled"):
            return "disabled" if os.environ["WANDB_MODE"] == "disabled" else "offline"
        if mode in ("auto", "online") and not _has_credentials():
            if mode == "online":
                raise UserError(
                    "wandb.mode=online needs credentials: run `wandb login`, or set WANDB_API_KEY."
                )
            return "offline"
        return "online" if mode == "auto" else mode

    def start(self) -> None:
        self.started, mode = True, self.resolve_mode(self.settings)
        if mode == "disabled":
            return
        if "wandb_id" not in self.run.meta:  # a sweep's agent has chosen the id already
            given = "WANDB_SWEEP_ID" in os.environ and os.environ.get("WANDB_RUN_ID")
            self.run.update_meta(wandb_id=given or secrets.token_hex(6))
        attempts: list[Mode] = [mode, "offline"]
        for attempt in dict.fromkeys(attempts):
            with self._guarded("Logging offline instead." if attempt == "online" else "Going on without it."):
                self._client = self._init(attempt)
                self._client.define_metric("env_steps")
                self._client.define_metric("*", step_metric="env_steps")
                if attempt == "online":
                    log.info("W&B: %s", self._client.url)
                return
            self._warned = False

    def _init(self, mode: Mode) -> "wandb.Run":
        import wandb

        settings, summary = self.settings, self.run.summary
        return wandb.init(
            mode=mode,
            id=self.run.meta["wandb_id"],
            resume="allow" if mode == "online" else None,
            dir=self.run.path.resolve(),  # W&B's service has a working directory of its own
            project=settings.project,
            entity=settings.entity,
            name=settings.name or self.run.path.resolve().name,
            group=settings.group,
            tags=settings.tags,
            config={**self.run.config(), "backend": summary["backend"], "algorithm": summary.get("algo")},
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                console="off",
                init_timeout=TIMEOUT,
                login_timeout=TIMEOUT,
                finish_timeout=4 * TIMEOUT,
            ),
        )

    def start_writer(self) -> "KVWriter":
        from .relay import Relay

        self.start()
        return Relay("wandb", self.log)

    def log(self, metrics: Tree) -> None:
        if self._client:
            with self._guarded("Training goes on; scores.csv has every episode."):
                self._client.log(metrics)

    def finish(self) -> None:
        """Send the summary, the best model and its video. A sweep's job shows up even if it never began."""
        if not self.started and self.settings.group and self.run.summary["status"] == "failed":
            self.start()
        if not (client := self._client):
            return
        import wandb

        run, self._client = self.run, None
        with self._guarded("The run directory has everything."):
            client.summary.update(run.summary)
            if run.video_path.exists():
                client.log(
                    {
                        "video": wandb.Video(str(run.video_path), format="gif"),
                        "env_steps": run.summary["env_steps"],
                    }
                )
            if files := run.best_model_files():
                artifact = wandb.Artifact(f"model-{client.id}", type="model", metadata=run.summary)
                for path in files:
                    artifact.add_file(str(path), name=path.relative_to(run.path).as_posix())
                client.log_artifact(artifact, aliases=["best"])
        with self._guarded("The run directory has everything."):
            if client.offline:
                folder = os.path.relpath(Path(client.dir).parent, run.path.resolve())
                log.info("W&B logged offline. To upload: wandb sync %s", shell_argument(run.path / folder))
            client.finish(exit_code=0 if run.summary["status"] in ("solved", "finished") else 1)

    @contextlib.contextmanager
    def _guarded(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            log.log(
                logging.DEBUG if self._warned else logging.WARNING, "W&B failed (%s). %s", error, consequence
            )
            self._warned = True


def _has_credentials() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlsplit(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    named = os.environ.get("NETRC")
    for path in [named] if named else [Path.home() / ".netrc", Path.home() / "_netrc"]:
        with contextlib.suppress(OSError, netrc.NetrcParseError, UnicodeError):
            if host in netrc.netrc(path).hosts:
                return True
    return False
