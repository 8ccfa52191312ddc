"""This module says what a run leaves behind when it ends."""

import contextlib
import logging

from .. import outputs, scenes
from ..config.schema import Config, plain
from ..config.secrets import without_secrets
from ..errors import Diverged, UserError
from ..evaluation.episodes import record_clip
from ..runs.findings import Finding
from ..runs.writer import RunWriter
from ..wrappers import NoPictures

log = logging.getLogger("sb3_control")

DIVERGENCE_ADVICE = (
    "The last good checkpoint is kept. Start from it with init_from= and a lower algo.learning_rate, "
    "or try a smaller reward_scale, normalize.obs=true or gradient clipping."
)


def record(config: Config, run: RunWriter, error: BaseException | None) -> None:
    """Write into the summary how the run ended."""
    if error is None:
        status = "solved" if run.summary["solved_episode"] else "finished"
    elif isinstance(error, KeyboardInterrupt):
        status = "interrupted"
    else:
        status = "diverged" if isinstance(error, Diverged) else "failed"
        log.debug("The run failed.", exc_info=error)
    if status == "diverged":
        finding = Finding("diverged", run.summary["episodes"] + 1, f"{error} {DIVERGENCE_ADVICE}")
        run.summary["findings"] = [*run.summary.get("findings", ()), finding._asdict()]
    # After an error, a second one here (the disk is still full) must not hide the first.
    with contextlib.suppress(*([UserError] if error else [])):
        message = without_secrets(str(error), plain(config)) if isinstance(error, Exception) else None
        run.update_summary(status=status, error=message)


def film(config: Config, run: RunWriter) -> None:
    """The clip is played on a copy of the task."""
    if not (scenes.minds_no_copy(config.env) if config.wandb.video == "auto" else config.wandb.video):
        return
    try:
        outputs.make_room(run.video_path, outputs.ANY)
        record_clip(config, run.policy("best"), run.video_path)
    except Exception as error:  # A renderer's fault must not spoil a finished run.
        is_usual = isinstance(error.__cause__, NoPictures) or isinstance(error, NoPictures)
        log.log(logging.INFO if is_usual else logging.WARNING, "No video of the best policy: %s", error)
