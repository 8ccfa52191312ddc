"""Turns Ctrl-C and SIGTERM into a request to stop at the next safe point."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from .errors import Interrupted

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2") if hasattr(signal, name)
]


class StopRequest:
    """A signal interrupts at once until ``deferred`` is set. After that only a second Ctrl-C does."""

    def __init__(self) -> None:
        self.signum: int | None = None
        self.deferred = False
        self._ctrl_c = 0

    def handle(self, signum: int, _frame: object) -> None:
        first, self.signum = self.signum is None, self.signum or signum
        self._ctrl_c += signum == signal.SIGINT
        if (first and not self.deferred) or (signum == signal.SIGINT and self._ctrl_c > 1):
            raise Interrupted(signum)


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    request = StopRequest()
    main = threading.current_thread() is threading.main_thread()
    # Under nohup, a hang-up stays ignored.
    wanted = [s for s in _SIGNALS if main and (s.name != "SIGHUP" or signal.getsignal(s) != signal.SIG_IGN)]
    before = {signum: signal.signal(signum, request.handle) for signum in wanted}
    try:
        yield request
    finally:
        for signum, handler in before.items():
            signal.signal(signum, handler)
