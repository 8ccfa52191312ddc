"""This module turns Ctrl-C and SIGTERM into a request to stop at the next safe point."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator

from ..errors import Interrupted


def known(*names: str) -> list[signal.Signals]:
    """Return those of these signals that this system has. SIGBREAK is Windows' Ctrl-Break."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


class StopRequest:
    """A signal interrupts at once until ``deferred`` is set. After that only a second Ctrl-C does."""

    def __init__(self) -> None:
        self.signum: int | None = None
        self.deferred = False
        self._ctrl_c = 0

    @property
    def is_urgent(self) -> bool:
        return self._ctrl_c > 1

    def handle(self, signum: int, _frame: object) -> None:
        first = self.signum is None
        self.signum = self.signum or signum
        self._ctrl_c += signum == signal.SIGINT
        if (first and not self.deferred) or (signum == signal.SIGINT and self.is_urgent):
            raise Interrupted(signum)


@contextlib.contextmanager
def handling(signals: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Only the main thread gets signals, so in any other this does nothing."""
    main = threading.current_thread() is threading.main_thread()
    before = {signum: signal.signal(signum, handler) for signum in signals if main}
    try:
        yield
    finally:
        for signum, previous in before.items():
            signal.signal(signum, signal.SIG_DFL if previous is None else previous)


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    request = StopRequest()
    # Under nohup it stays ignored.
    hang_up = [s for s in known("SIGHUP") if signal.getsignal(s) != signal.SIG_IGN]
    with handling([*known("SIGINT", "SIGTERM", "SIGBREAK", "SIGUSR2"), *hang_up], request.handle):
        yield request
