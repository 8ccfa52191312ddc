"""The user's own callbacks, inside a run."""

import signal
from collections.abc import Callable, Sequence

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback

from ..agents.batched_values import BatchedValues
from ..config.code import bound
from ..config.schema import Code
from ..errors import UserError
from ..signals import StopRequest
from ..wrappers import State
from .scores import Scorekeeper


def user_callbacks(named: Sequence[Code], given: object) -> list[BaseCallback]:
    """Those that the config names, and then ``given``, in any form that SB3's ``learn`` takes."""
    callbacks: list[object] = []
    for code in named:
        make = bound(code, "callbacks")
        try:
            callbacks.append(make())
        except TypeError as error:
            raise UserError(f"The callback {code.target} refuses its arguments: {error}") from error
    if given is not None:
        callbacks += given if isinstance(given, list | tuple) else [given]
    return list(map(_as_callback, callbacks))


def _as_callback(callback: object) -> BaseCallback:
    if isinstance(callback, BaseCallback):
        return callback
    if callable(callback) and not isinstance(callback, type):
        return ConvertCallback(callback)
    raise UserError(f"A callback must be an instance of SB3's BaseCallback, not {callback!r:.60}.")


class Guests(CallbackList):
    """One that returns False ends the run, and sees no more steps; we complete the rollout for a checkpoint.

    A callback with ``get_state`` and ``set_state`` is saved and restored with the run.
    """

    def __init__(self, callbacks: list[BaseCallback], scores: Scorekeeper, stop: StopRequest) -> None:
        super().__init__(callbacks)
        self.scores, self.stop = scores, stop
        self._left = False

    @property
    def _present(self) -> bool:
        return not (self._left or self.scores.closed)

    def _init_callback(self) -> None:
        super()._init_callback()
        if isinstance(self.model, BatchedValues):
            self.model.shows_values = bool(self.callbacks)

    def _on_rollout_start(self) -> None:
        self._forward(super()._on_rollout_start)

    def _on_step(self) -> bool:
        if not self._forward(super()._on_step):
            self._left = self.scores.called_off = True
        return True

    def _on_rollout_end(self) -> None:
        self._forward(super()._on_rollout_end)

    def _forward(self, event: Callable[[], object]) -> object:
        try:
            return event() if self._present else True
        except KeyboardInterrupt:  # raised by the callback itself, it counts as a first Ctrl-C
            if self.stop.signum is not None:
                raise
            self._left = True
            self.stop.handle(signal.SIGINT, None)
            return True

    def _by_name(self) -> dict[str, BaseCallback]:
        return {
            f"{index}:{type(callback).__name__}": callback for index, callback in enumerate(self.callbacks)
        }

    def get_state(self) -> State:
        return {
            name: {"calls": each.n_calls, "own": each.get_state() if hasattr(each, "get_state") else None}
            for name, each in self._by_name().items()
        }

    def set_state(self, state: State) -> None:
        for name, callback in self._by_name().items():
            if name in state:
                callback.n_calls = state[name]["calls"]
                if state[name]["own"] is not None and hasattr(callback, "set_state"):
                    callback.set_state(state[name]["own"])
