"""Signal handling: Ctrl-C and SIGTERM become a request to stop at the next safe point."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterable, Iterator

from ..errors import Interrupted


def available_signals(*names: str) -> list[signal.Signals]:
    """Return the named signals that exist on this platform. SIGBREAK is Ctrl-Break on Windows."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


class StopRequest:
    """Signal handler that records a request to stop.

    The first signal raises ``Interrupted`` at once, unless ``deferred`` is set. A second Ctrl-C always does.
    """

    def __init__(self) -> None:
        self.signum: int | None = None
        self.deferred = False
        self._sigint_count = 0

    @property
    def is_urgent(self) -> bool:
        """Whether Ctrl-C was pressed more than once."""
        return self._sigint_count > 1

    def handle(self, signum: int, _frame: object) -> None:
        is_first = self.signum is None
        self.signum = self.signum or signum
        self._sigint_count += signum == signal.SIGINT
        if (is_first and not self.deferred) or (signum == signal.SIGINT and self.is_urgent):
            raise Interrupted(signum)


@contextlib.contextmanager
def handle_signals(signals: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    """Install ``handler`` within the block. Do nothing outside the main thread, which alone gets signals."""
    is_main = threading.current_thread() is threading.main_thread()
    old_handlers = {signum: signal.signal(signum, handler) for signum in signals if is_main}
    try:
        yield
    finally:
        for signum, previous in old_handlers.items():
            signal.signal(signum, signal.SIG_DFL if previous is None else previous)


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """Yield a ``StopRequest`` that receives the stop signals within the block."""
    request = StopRequest()
    # SIGHUP stays ignored under nohup.
    sighup = [s for s in available_signals("SIGHUP") if signal.getsignal(s) != signal.SIG_IGN]
    with handle_signals(
        [*available_signals("SIGINT", "SIGTERM", "SIGBREAK", "SIGUSR2"), *sighup], request.handle
    ):
        yield request
