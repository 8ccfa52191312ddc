"""What a run leaves behind when it ends."""

import contextlib
import logging

from ..config.schema import Config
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


def record(run: RunWriter, error: BaseException | None) -> None:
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
        run.update_summary(status=status, error=str(error) if isinstance(error, Exception) else None)


def film(config: Config, run: RunWriter) -> None:
    try:
        record_clip(config, run.policy("best"), run.video_path)
    except Exception as error:  # a renderer's fault must not spoil a finished run
        is_usual = isinstance(error.__cause__, NoPictures) or isinstance(error, NoPictures)
        log.log(logging.INFO if is_usual else logging.WARNING, "No video of the best policy: %s", error)
