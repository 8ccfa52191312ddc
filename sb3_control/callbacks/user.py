"""The user's own SB3 callbacks, which a run calls and saves."""

import signal
from collections.abc import Callable, Sequence

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback

from ..agents.on_policy import OnPolicyMixin
from ..config.code import load_factory
from ..config.fields import Code
from ..errors import UserError
from ..utils.signals import StopRequest
from ..wrappers import State


def _make_callbacks(named: Sequence[Code], given: object) -> list[BaseCallback]:
    """Return the callbacks that the config names, then ``given``, in any form that SB3's ``learn`` takes."""
    callbacks: list[object] = []
    for code in named:
        make = load_factory(code, "callbacks")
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


class UserCallbacks(CallbackList):
    """List of the user's callbacks.

    Once one returns False, the run ends and they see no more steps, but the rollout is completed for a
    checkpoint. A callback with ``get_state`` and ``set_state`` is saved and restored with the run.
    """

    def __init__(self, named: Sequence[Code], given: object, stop: StopRequest) -> None:
        super().__init__(_make_callbacks(named, given))
        self.stop = stop
        self._has_stopped = False

    def _init_callback(self) -> None:
        super()._init_callback()
        # Callbacks may read each step's values and log probabilities from the rollout's locals.
        if isinstance(self.model, OnPolicyMixin):
            self.model.evaluates_each_step = bool(self.callbacks)

    def _on_rollout_start(self) -> None:
        self._forward(super()._on_rollout_start)

    def _on_step(self) -> bool:
        if not self._forward(super()._on_step):
            self._has_stopped = True
            return False
        return True

    def _on_rollout_end(self) -> None:
        self._forward(super()._on_rollout_end)

    def _forward(self, event: Callable[[], object]) -> object:
        """Pass an event on to the callbacks and return its result, or True if they have stopped."""
        try:
            return event() if self.callbacks and not self._has_stopped else True
        except KeyboardInterrupt:  # If the callback raises it, it counts as a first Ctrl-C.
            if self.stop.signum is not None:
                raise
            self._has_stopped = True
            self.stop.handle(signal.SIGINT, None)
            return True

    def _by_name(self) -> dict[str, BaseCallback]:
        return {f"{index}:{type(each).__name__}": each for index, each in enumerate(self.callbacks)}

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
