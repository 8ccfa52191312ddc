"""Console output of a run: the progress bar for terminals and notebooks, log messages and the log file."""

import contextlib
import logging
import sys
import time
from contextvars import ContextVar
from datetime import timedelta
from html import escape
from logging.handlers import MemoryHandler
from typing import NamedTuple, Self

from rich.progress import BarColumn, Progress, TextColumn

from .. import envs
from ..config.schema import Config, to_dict
from ..config.secrets import find_secrets, hide
from ..errors import plural
from ..runs.directory import Run
from ..runs.storage import get_findings
from ..runs.writer import RunWriter
from ..scoring.episodes import (
    Episode,
    format_conditions,
    format_no_episode_end,
    format_score,
    format_unscored,
)
from ..scoring.scoreboard import Scoreboard
from ..utils import files
from ..utils.terminal import NOTICE, log, say
from . import messages
from .base import Tracker

_INITIAL_TEXT = "the first episode is under way"
_active_console: ContextVar["Console | None"] = ContextVar("console", default=None)
"""Console that receives log records in this context. Behaviors that train together each have their own."""


class TerminalBar:
    def __init__(self) -> None:
        text = TextColumn("{task.description}", markup=False)
        self._progress = Progress(BarColumn(20), text, refresh_per_second=2, transient=True)
        self._task = self._progress.add_task(_INITIAL_TEXT, total=None)
        self._progress.start()

    def update(self, text: str, done: int, total: int) -> None:
        self._progress.update(self._task, description=text, completed=done, total=total)

    def close(self) -> None:
        self._progress.stop()


class NotebookBar:
    """Progress bar in plain HTML, which every notebook front end renders without widgets."""

    def __init__(self) -> None:
        self._content = _make_mime_bundle(_INITIAL_TEXT, "")
        self._shown_at = 0.0
        self._handle = sys.modules["IPython.display"].display(self._content, raw=True, display_id=True)

    def update(self, text: str, done: int, total: int) -> None:
        self._content = _make_mime_bundle(text, f'value="{done}" max="{total}"')
        if time.monotonic() - self._shown_at > 0.5:
            self._show()

    def close(self) -> None:
        self._show()

    def _show(self) -> None:
        self._shown_at = time.monotonic()
        self._handle.update(self._content, raw=True)


def _make_mime_bundle(text: str, attributes: str) -> dict[str, str]:
    return {"text/html": f"<progress {attributes}></progress> {escape(text)}", "text/plain": text}


def open_bar() -> TerminalBar | NotebookBar | None:
    """Return a progress bar, or None if output goes to a file or a pipe."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return NotebookBar()
    return TerminalBar() if sys.stdout and sys.stdout.isatty() else None


class _Printer(logging.Handler):
    """Handler that prints to the current ``sys.stdout``, which the progress bar redirects."""

    prefix = ""

    def emit(self, record: logging.LogRecord) -> None:
        text = self.prefix + ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        with contextlib.suppress(OSError, UnicodeError):  # A closed pipe or terminal does not end a run.
            say(text)


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore the error. A full disk is reported by the next essential write."""


class _LogFormatter(logging.Formatter):
    """Formatter that hides secrets, since a traceback may quote the env's arguments."""

    def __init__(self, config: Config) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        self._secrets = find_secrets(to_dict(config))

    def format(self, record: logging.LogRecord) -> str:
        return hide(super().format(record), self._secrets)


class _Snapshot(NamedTuple):
    time: float
    episodes: int
    env_steps: int


class Console(Tracker):
    """Tracker that sends the package's log to stdout and to the run's log file, as a context manager.

    :param behavior: the behavior's name, if the run is one of several that train together
    """

    def __init__(self, config: Config, run: RunWriter, behavior: str | None = None) -> None:
        self.config = config
        self.behavior = behavior
        self.run = run
        printer = _Printer(NOTICE if config.console == "quiet" else logging.INFO)
        printer.prefix = f"[{behavior}] " if behavior else ""
        with files.convert_os_error(files.cannot_write, run.log_path):
            self._file = _LogFile(run.log_path, encoding="utf-8", errors="backslashreplace")
        self._file.setFormatter(_LogFormatter(config))
        self._buffer = MemoryHandler(sys.maxsize, flushOnClose=False)
        self._handlers = [printer, self._buffer]
        self._bar: TerminalBar | NotebookBar | None = None
        self._prefix = f"[{run.path.name}] " if config.wandb.group and not behavior else ""
        self._first_seen: _Snapshot | None = None

    def __enter__(self) -> Self:
        if self.behavior:
            _active_console.set(self)
        else:
            self._saved_state = log.level, log.propagate
            log.setLevel(logging.DEBUG)
            log.propagate = False
        for handler in self._handlers:
            handler.addFilter(lambda _: _active_console.get() is (self if self.behavior else None))
            log.addHandler(handler)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start_log(self) -> None:
        """Start writing the log file, beginning with the buffered records.

        Records are buffered until now so that a rejected resume leaves the file unchanged.
        """
        self._buffer.setTarget(self._file)
        self._buffer.capacity = 1
        self._buffer.flush()

    def close(self) -> None:
        self._stop_bar()
        for handler in (*self._handlers, self._file):
            log.removeHandler(handler)
            with contextlib.suppress(OSError):
                handler.close()
        if not self.behavior:
            log.setLevel(self._saved_state[0])
            log.propagate = self._saved_state[1]

    def log_settings(self, num_agents: int, time_limit: int | None, device: str) -> None:
        """Log the run's settings and any warnings about them, and open the progress bar."""
        config, env = self.config, self.config.env
        log.info(
            f"Training {config.algo.name.upper()} on {env.name}, with {plural(num_agents, 'agent')} and seed "
            f"{config.seed}.\nIt runs {format_conditions(env.backend, config.features)}, and uses "
            f"{plural(int(config.threads), 'CPU thread') if device == 'cpu' else device}."
        )
        if config.recipe:
            log.info(messages.describe_recipe(config))
        for line in messages.describe_schedule(config, num_agents):
            log.info(line)
        log.info(f"{messages.describe_budget(config)}\nRun directory: {self.run.path}")
        for line in messages.get_warnings(config, num_agents, time_limit):
            log.warning(line)
        self._bar = open_bar() if config.console == "auto" and not self.behavior else None

    def episode(self, row: Episode, board: Scoreboard) -> None:
        log.log(
            logging.DEBUG if self._bar else logging.INFO,
            f"{self._prefix}episode {row.episode}  score {format_score(row.score)} "
            f"({format_score(row.min)} to {format_score(row.max)})  "
            f"window {format_score(row.window_mean)}{self._format_extras(board)}  "
            f"{row.env_steps:,} steps  {_format_time(row.wall_seconds)}",
        )

    def on_agents_done(self, board: Scoreboard, env_steps: int) -> None:
        if not self._bar:
            return
        done, total = len(board.episodes), self._estimate_total(board, env_steps)
        text = f"episode {min(done, total)}/{total}"
        text += f"  score {board.episodes[-1].score:.2f}  window {board.episodes[-1].window_mean:.2f}"
        text += self._format_extras(board)
        self._first_seen = self._first_seen or _Snapshot(time.perf_counter(), done, env_steps)
        if done > self._first_seen.episodes:
            seconds = self._estimate_seconds(self._first_seen, board, env_steps, total)
            text += f"  {_format_time(seconds)} left"
        self._bar.update(text, done, total)

    def _estimate_total(self, board: Scoreboard, env_steps: int) -> int:
        """Estimate the number of the run's last episode."""
        config, done = self.config, len(board.episodes)
        by_steps = config.max_env_steps and max(done * config.max_env_steps // env_steps, done)
        solved = config.stop_on_solve and board.forecast()
        return min(filter(None, (config.most_episodes, by_steps, solved)))

    def _estimate_seconds(self, since: _Snapshot, board: Scoreboard, env_steps: int, total: int) -> float:
        """Estimate the remaining time.

        Only the last few episodes count, since updates may become rarer and episodes longer.
        """
        done = len(board.episodes)
        first, last = board.episodes[max(done - 6, since.episodes - 1, 0)], board.episodes[-1]
        episode_seconds = (last.wall_seconds - first.wall_seconds) / max(last.episode - first.episode, 1)
        left = (total - done) * episode_seconds
        if self.config.max_env_steps:
            steps_per_second = (env_steps - since.env_steps) / (time.perf_counter() - since.time)
            left = min(left, (self.config.max_env_steps - env_steps) / steps_per_second)
        return max(left, 0)

    def _format_extras(self, board: Scoreboard) -> str:
        """Format the mean of recent returns, the Elo rating and the success rate, where they apply."""
        is_shown = self.config.env.recent_lives and board.recent
        text = f"  last {len(board.recent)} returns {board.recent_mean:.1f}" if is_shown else ""
        text += "" if board.elo is None else f"  Elo {board.elo:.0f}"
        return text if board.success_rate is None else f"{text}  success {board.success_rate:.0%}"

    def finish(self) -> None:
        self._stop_bar()
        if self.run.summary["status"] in ("solved", "finished", "interrupted"):
            log.info(format_result(self.run) if self.behavior else format_outcome(self.run, self._prefix))

    def _stop_bar(self) -> None:
        if self._bar:
            self._bar.close()
        self._bar = None


def format_result(run: Run) -> str:
    """Return the sentences that say how a run ended, what it scored, and where."""
    summary, env = run.summary, run.checked_config().env
    result = f"{summary['status'].capitalize()} after {plural(summary['episodes'], 'episode')}"
    if summary["status"] == "solved":
        result = f"Solved at episode {summary['solved_episode']}"
    elif summary["status"] == "finished" and env.solve_score is not None:
        result += " without solving the env"
    place = format_conditions(summary["backend"], summary["features"])
    result, sentences = f"{result}, in {_format_time(summary['wall_seconds'])}, {place}.", []
    if summary.get("final_score") is not None:
        sentences.append(f"The final score is {format_score(summary['final_score'])}.")
    if summary["window_mean"] is not None and env.solve_score is not None:
        window = plural(min(summary["episodes"], env.solve_window), "episode")
        sentences.append(f"The mean of the last {window} is {format_score(summary['window_mean'])}.")
    if "elo" in summary:
        sentences.append(f"The Elo rating is {summary['elo']:.0f}.")
    if first := summary["first_episode_at_threshold"]:
        sentences.append(f"Episode {first} was the first to reach {env.solve_score or 0:g}.")
    return f"{result}\n{' '.join(sentences)}".strip()


def format_outcome(run: Run, prefix: str = "") -> str:
    """Return the closing message: any notes, the result, and the commands to run next."""
    summary, config = run.summary, run.checked_config()
    lines = [prefix + format_result(run)]
    if summary["status"] == "finished" and not summary["episodes"] and not envs.time_limit(config.env):
        lines.insert(0, format_no_episode_end(summary["env_steps"] // run.meta.get("num_agents", 1)))
    if invalid := summary.get("non_finite_lives"):
        lines.insert(0, format_unscored(invalid))
    if count := len(get_findings(summary)):
        lines.append(f"See its {plural(count, 'finding')} again: {messages.get_diagnose_command(run.path)}")
    if summary["status"] == "interrupted":
        return "\n".join([*lines, f"Continue: {messages.get_resume_command(config, run.path)}"])
    return "\n".join([*lines, messages.describe_next_steps(config, run.path)])


def _format_time(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))
