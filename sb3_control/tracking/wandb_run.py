"""This tracker logs a run to Weights & Biases. Whatever goes wrong there, training goes on."""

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
from ..utils.terminal import command, path_argument
from . import wandb_client
from .base import Tracker
from .wandb_client import Mode, config_of, log_model, open_run, summary_of

if TYPE_CHECKING:
    import wandb
    from stable_baselines3.common.logger import KVWriter

log = logging.getLogger("sb3_control")


class WandbRun(Tracker):
    """Each start of a run is a part of the same W&B run. Steps only rise, and an episode is logged once."""

    resolve_mode = staticmethod(wandb_client.resolve_mode)

    def __init__(self, settings: Wandb, run: RunWriter) -> None:
        self.settings = settings
        self.run = run
        self.started = False
        self._client: wandb.Run | None = None
        self._warned = False
        self._step, self._episode = -1, 0
        """These are the last step and episode that W&B has, or will have after a sync."""

    @property
    def active(self) -> bool:
        return self._client is not None

    def start(self) -> None:
        self.started = True
        mode = self.resolve_mode(self.settings)
        if mode == "disabled":
            return
        resume = "wandb_id" in self.run.meta
        if resume:
            self._find_earlier_parts()
        else:
            self.run.update_meta(wandb_id=self._new_id())
        if mode == "online" and wandb_client.unsent(self.run):
            log.warning(
                "W&B lacks an earlier part of this run. To keep them in order, this one is offline too."
            )
            mode = "offline"
        attempts: list[Mode] = [mode, "offline"]
        for attempt in dict.fromkeys(attempts):
            with self._guarded("Logging offline instead." if attempt == "online" else "Going on without it."):
                self._client = open_run(self.settings, self.run, attempt, resume)
            if self._client:
                self._catch_up(self._client)
                return
            self._warned = False

    def _new_id(self) -> str:
        """Return the client's id, as a sweep's agent sets it, unless several runs would share that."""
        client = wandb_client.client_settings()
        is_alone = not (users_run() or self.run.parent())
        given = client.run_id if is_alone and (client.sweep_id or not self.settings.group) else None
        return given or secrets.token_hex(6)

    def _find_earlier_parts(self) -> None:
        """Find how far they got from their logs, from our own note if those are gone, or else from the
        summary.
        """
        summary, meta = self.run.summary, self.run.meta
        known: list[tuple[int, int]] = []
        with self._guarded("Some episodes may be missing there."):
            known += wandb_client.repair_logs(self.run)
        if "wandb_step" in meta:
            known.append((meta["wandb_step"], meta.get("wandb_episode", 0)))
        steps, episodes = zip(*known or [(int(summary["env_steps"]), int(summary["episodes"]))], strict=True)
        self._step = max(steps)
        self._episode = max(episodes)

    def _catch_up(self, client: "wandb.Run") -> None:
        """Log the episodes that the earlier parts lack. Online, the server knows best which those are."""
        if not client.offline:
            log.info("W&B: %s", client.url)
            with self._guarded("Some episodes may be missing there."):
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
        episode = metrics.get("episode") if "score/mean" in metrics else None
        if not self._client or (episode and episode <= self._episode):
            return
        self._episode = episode or self._episode
        self._step = max(self._step + 1, int(metrics.get("env_steps", 0)))
        with self._guarded("Training goes on; scores.csv has every episode."):
            self._client.log(metrics, step=self._step, commit=True)

    def finish(self) -> None:
        """Send the summary, the best model and its video. A sweep's job shows up even if it never began."""
        if not self.started and self.settings.group and self.run.summary["status"] == "failed":
            self.start()
        if not (client := self._client):
            return
        with self._guarded("The run directory has everything."):
            self._log_video()
            self.run.update_meta(wandb_step=self._step, wandb_episode=self._episode)
        self._client = None
        online = not client.offline
        part = Path(client.dir).parent.name
        if not self._close(client) and online:
            with self._guarded("The run directory has everything."):
                self.run.update_meta(wandb_unsent=[*self.run.meta.get("wandb_unsent", []), part])
                self._close(open_run(self.settings, self.run, "offline", resume=True))
        self._tell_how_to_sync()

    def _log_video(self) -> None:
        import wandb

        if self.run.video_path.is_file() and self.run.summary["status"] in ("solved", "finished"):
            video = wandb.Video(str(self.run.video_path), format="gif")
            self.log({"video": video, "env_steps": self.run.summary["env_steps"]})

    def _close(self, client: "wandb.Run") -> bool:
        """Return whether all went well."""
        steps = 0
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            with self._guarded("The run directory has everything."):
                client.summary.update(summary_of(self.run))
                log_model(client, self.run, Path(scratch))
                steps += 1
            with self._guarded("The run directory has everything."):
                client.finish(exit_code=0 if self.run.summary["status"] in ("solved", "finished") else 1)
                steps += 1
        return steps == 2

    def _tell_how_to_sync(self) -> None:
        if not (parts := wandb_client.unsent(self.run)):
            return
        outage = not all(map(wandb_client.is_offline, parts))
        flags = ["--include-online"] if outage else []
        sync = command("wandb", "sync", *flags, *map(path_argument, parts))
        if outage:
            log.warning("W&B did not get everything. To upload the rest: %s", sync)
        else:
            log.info("W&B logged offline. To upload: %s", sync)

    @contextlib.contextmanager
    def _guarded(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            level = logging.DEBUG if self._warned else logging.WARNING
            log.log(level, "W&B failed (%s). %s", " ".join(str(error).split()), consequence)
            self._warned = True


def users_run() -> "wandb.Run | None":
    """Return the run that the user's own ``wandb.init`` has opened. Ours never become ``wandb.run``."""
    return getattr(sys.modules.get("wandb"), "run", None)


class UsersWandbRun(WandbRun):
    """Log into the user's open run, and leave it open. Its steps, and the keys of its config, stay theirs."""

    def start(self) -> None:
        self.started = True
        self._client = client = users_run()
        self._defined = {"env_steps"}
        assert client
        with self._guarded("Training goes on."):
            client.config.setdefaults(config_of(self.run))

    def log(self, metrics: Tree) -> None:
        assert self._client
        with self._guarded("Training goes on; scores.csv has every episode."):
            for name in metrics.keys() - self._defined:
                self._client.define_metric(name, step_metric="env_steps")
            self._defined |= metrics.keys()
            self._client.log(metrics)

    def finish(self) -> None:
        if client := self._client:
            with self._guarded("The run directory has everything."):
                self._log_video()
                client.summary.update(summary_of(self.run))
                log_model(client, self.run, Path(tempfile.mkdtemp(prefix="sb3_control_")))
