"""This module draws a progress bar, on a terminal or in a notebook."""

import sys
import time
from html import escape
from typing import Protocol

from rich.progress import BarColumn, Progress, TextColumn

_FIRST = "the first episode is under way"


class Bar(Protocol):
    def update(self, text: str, done: int, total: int) -> None: ...

    def close(self) -> None: ...


class TerminalBar:
    def __init__(self) -> None:
        text = TextColumn("{task.description}", markup=False)
        self._progress = Progress(BarColumn(20), text, refresh_per_second=2, transient=True)
        self._task = self._progress.add_task(_FIRST, total=None)
        self._progress.start()

    def update(self, text: str, done: int, total: int) -> None:
        self._progress.update(self._task, description=text, completed=done, total=total)

    def close(self) -> None:
        self._progress.stop()


class NotebookBar:
    """This is plain HTML, which every front end renders without widgets."""

    def __init__(self) -> None:
        self._content = _bundle(_FIRST, "")
        self._shown_at = 0.0
        self._handle = sys.modules["IPython.display"].display(self._content, raw=True, display_id=True)

    def update(self, text: str, done: int, total: int) -> None:
        self._content = _bundle(text, f'value="{done}" max="{total}"')
        if time.monotonic() - self._shown_at > 0.5:
            self._show()

    def close(self) -> None:
        self._show()

    def _show(self) -> None:
        self._shown_at = time.monotonic()
        self._handle.update(self._content, raw=True)


def _bundle(text: str, attributes: str) -> dict[str, str]:
    return {"text/html": f"<progress {attributes}></progress> {escape(text)}", "text/plain": text}


def open_bar() -> Bar | None:
    """Return None where output goes to a file or a pipe."""
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return NotebookBar()
    return TerminalBar() if sys.stdout and sys.stdout.isatty() else None
