"""Trackers that log a run to Weights & Biases. No W&B failure stops training."""

import contextlib
import logging
import secrets
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.fields import Tree
from ..config.schema import Wandb
from ..runs.writer import RunWriter
from ..utils.files import Damaged
from ..utils.terminal import command, log, path_argument
from . import wandb_client
from .base import Tracker
from .wandb_client import Mode, get_public_config, get_public_summary, log_model, open_run

if TYPE_CHECKING:
    import wandb
    from stable_baselines3.common.logger import KVWriter


class WandbRun(Tracker):
    """Tracker that logs to its own W&B run.

    Each start or resume adds a part to the same W&B run. Steps only increase, and no episode is repeated.
    """

    def __init__(self, settings: Wandb, run: RunWriter) -> None:
        self.settings = settings
        self.run = run
        self.started = False
        self._client: wandb.Run | None = None
        self._warned = False
        self._step, self._episode = -1, 0
        """Last step and episode that W&B has, or will have after a sync."""

    @property
    def active(self) -> bool:
        return self._client is not None

    def start(self) -> None:
        """Open the W&B run. If that fails online, log offline, and if that fails too, log nothing."""
        self.started = True
        mode = wandb_client.resolve_mode(self.settings)
        if mode == "disabled":
            return
        resume = "wandb_id" in self.run.meta
        if resume:
            self._restore_progress()
        else:
            self.run.update_meta(wandb_id=self._choose_id())
        if mode == "online" and wandb_client.find_unsent(self.run):
            log.warning(
                "W&B lacks an earlier part of this run. To keep them in order, this one is offline too."
            )
            mode = "offline"
        attempts: list[Mode] = [mode, "offline"]
        for attempt in dict.fromkeys(attempts):
            with self._on_error(
                "Logging offline instead." if attempt == "online" else "Going on without it."
            ):
                self._client = open_run(self.settings, self.run, attempt, resume)
            if self._client:
                self._catch_up(self._client)
                return
            self._warned = False

    def _choose_id(self) -> str:
        """Return the id given to the client, as by a sweep agent. If unset or shared, make a random one."""
        client = wandb_client.client_settings()
        is_alone = not (get_user_run() or self.run.parent())
        given = client.run_id if is_alone and (client.sweep_id or not self.settings.group) else None
        return given or secrets.token_hex(6)

    def _restore_progress(self) -> None:
        """Read the last step and episode of earlier parts from their logs and ``meta``, or the summary."""
        summary, meta = self.run.summary, self.run.meta
        known: list[tuple[int, int]] = []
        with self._on_error("Some episodes may be missing there."):
            known += wandb_client.repair_logs(self.run)
        if "wandb_step" in meta:
            known.append((meta["wandb_step"], meta.get("wandb_episode", 0)))
        steps, episodes = zip(*known or [(int(summary["env_steps"]), int(summary["episodes"]))], strict=True)
        self._step = max(steps)
        self._episode = max(episodes)

    def _catch_up(self, client: "wandb.Run") -> None:
        """Log the episodes that the earlier parts lack. When online, the server says which those are."""
        if not client.offline:
            log.info("W&B: %s", client.url)
            with self._on_error("Some episodes may be missing there."):
                self._step = client.summary.get("_step", -1)
                self._episode = client.summary.get("episode", 0)
        with contextlib.suppress(Damaged):
            for row in self.run.scores()[self._episode :]:
                self.log(row.metrics())

    def start_writer(self) -> "KVWriter":
        from .relay import Relay

        self.start()
        return Relay("wandb", self.log)

    def log(self, metrics: Tree) -> None:
        """Log metrics at the next step, unless they belong to an episode that W&B already has."""
        episode = metrics.get("episode") if "score/mean" in metrics else None
        if not self._client or (episode and episode <= self._episode):
            return
        self._episode = episode or self._episode
        self._step = max(self._step + 1, int(metrics.get("env_steps", 0)))
        with self._on_error("Training goes on; scores.csv has every episode."):
            self._client.log(metrics, step=self._step, commit=True)

    def finish(self) -> None:
        """Send the summary, the best model and its video. A sweep job appears even if it failed to start."""
        if not self.started and self.settings.group and self.run.summary["status"] == "failed":
            self.start()
        if not (client := self._client):
            return
        with self._on_error("The run directory has everything."):
            self._log_video()
            self.run.update_meta(wandb_step=self._step, wandb_episode=self._episode)
        self._client = None
        online = not client.offline
        part = Path(client.dir).parent.name
        if not self._close(client) and online:
            # Mark this part for a later sync, and log the summary and the model again offline.
            with self._on_error("The run directory has everything."):
                self.run.update_meta(wandb_unsent=[*self.run.meta.get("wandb_unsent", []), part])
                self._close(open_run(self.settings, self.run, "offline", resume=True))
        self._log_sync_command()

    def _log_video(self) -> None:
        import wandb

        if self.run.video_path.is_file() and self.run.summary["status"] in ("solved", "finished"):
            video = wandb.Video(str(self.run.video_path), format="gif")
            self.log({"video": video, "env_steps": self.run.summary["env_steps"]})

    def _close(self, client: "wandb.Run") -> bool:
        """Log the summary and the model, finish the W&B run, and return whether it all succeeded."""
        succeeded = 0
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            with self._on_error("The run directory has everything."):
                client.summary.update(get_public_summary(self.run))
                log_model(client, self.run, Path(scratch))
                succeeded += 1
            with self._on_error("The run directory has everything."):
                client.finish(exit_code=0 if self.run.summary["status"] in ("solved", "finished") else 1)
                succeeded += 1
        return succeeded == 2

    def _log_sync_command(self) -> None:
        if not (parts := wandb_client.find_unsent(self.run)):
            return
        outage = not all(map(wandb_client.is_offline, parts))
        flags = ["--include-online"] if outage else []
        sync = command("wandb", "sync", *flags, *map(path_argument, parts))
        if outage:
            log.warning("W&B did not get everything. To upload the rest: %s", sync)
        else:
            log.info("W&B logged offline. To upload: %s", sync)

    @contextlib.contextmanager
    def _on_error(self, consequence: str) -> Iterator[None]:
        """Catch any exception and log it with ``consequence``. Only the first one is a warning."""
        try:
            yield
        except Exception as error:
            level = logging.DEBUG if self._warned else logging.WARNING
            log.log(level, "W&B failed (%s). %s", " ".join(str(error).split()), consequence)
            self._warned = True


def get_user_run() -> "wandb.Run | None":
    """Return the run opened by the user's own ``wandb.init``, if any. Ours never become ``wandb.run``."""
    return getattr(sys.modules.get("wandb"), "run", None)


class UserWandbRun(WandbRun):
    """Tracker that logs to the user's open run and leaves it open, keeping its steps and config values."""

    def start(self) -> None:
        self.started = True
        self._client = client = get_user_run()
        self._defined = {"env_steps"}
        assert client
        with self._on_error("Training goes on."):
            client.config.setdefaults(get_public_config(self.run))

    def log(self, metrics: Tree) -> None:
        assert self._client
        with self._on_error("Training goes on; scores.csv has every episode."):
            for name in metrics.keys() - self._defined:
                self._client.define_metric(name, step_metric="env_steps")
            self._defined |= metrics.keys()
            self._client.log(metrics)

    def finish(self) -> None:
        if client := self._client:
            with self._on_error("The run directory has everything."):
                self._log_video()
                client.summary.update(get_public_summary(self.run))
                log_model(client, self.run, Path(tempfile.mkdtemp(prefix="sb3_control_")))
