"""This scene steps the copies of a Gymnasium task in several processes, with the results of one."""

import contextlib
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import accumulate
from typing import Any

import gymnasium
import numpy as np
import psutil
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AsyncVectorEnv

from ..errors import SceneError, WorkerLost
from ..gym.scene import GymScene, episode_seeds
from ..scene import ConcatScene, Parameters, Remote, Statistics
from ..state import restore_wrapper, state_of
from ..step import Flags, Floats, State, Step
from .base import RawView

_SHARED = ("rng", "global_rng")
"""All other parts of a ``GymScene``'s state have an item for each copy."""


class _Host(gymnasium.Env[int, int]):
    """This holds a scene within a worker, as the one env of Gymnasium's ``AsyncVectorEnv``."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)  # type: ignore[assignment]
    scene: GymScene | None = None

    def __init__(self, make: Callable[[], GymScene], spec: EnvSpec | None) -> None:
        self._make = make
        self._registered = spec

    def run(self, work: Callable[..., object], *arguments: object) -> object:
        """Return the result, or an error that any process can unpickle."""
        try:
            return work(self.scene or self._open(), *arguments)
        except SceneError as error:
            return error
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{place.filename}, line {place.lineno}"
            return WorkerLost(f"The task raised {type(error).__name__} in a worker: {error} ({where}).")

    def _open(self) -> GymScene:
        """A worker outlives a Ctrl-C, so that the run can write its checkpoint, but never the run itself."""
        for signum in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signum, signal.SIG_IGN)
        threading.Thread(target=_exit_after, args=[psutil.Process().parent()], daemon=True).start()
        if self._registered:
            gymnasium.registry[self._registered.id] = self._registered
        self.scene = self._make()
        return self.scene

    def close(self) -> None:
        if self.scene:
            self.scene.close()


def _exit_after(parent: psutil.Process) -> None:
    while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
        threading.Event().wait(0.2)
    os._exit(1)


def _method(scene: GymScene, name: str, *arguments: object) -> object:
    return getattr(scene, name)(*arguments)


def _description(scene: GymScene) -> tuple[object, ...]:
    return scene.agent_spec, scene.num_agents, len(scene.gym_wrappers())


class _Worker(Remote):
    backend = "gymnasium"

    def __init__(self, make: Callable[[], GymScene], spec: EnvSpec | None) -> None:
        # Unlike spawn, joblib's way to start a process does not run the user's script again.
        import_module("joblib.externals.loky.backend.context")
        self._env = AsyncVectorEnv([partial(_Host, make, spec)], shared_memory=False, context="loky")
        self.statistics = Statistics()
        self.send(_description)

    def describe(self) -> None:
        spec, self.num_agents, self.wrapper_count = self.receive()
        self.adopt(spec)

    def send(self, work: Callable[..., object], *arguments: object) -> None:
        with self._alive():
            self._env.call_async("run", work, *arguments)

    def receive(self) -> Any:
        with self._alive():
            (result,) = self._env.call_wait()
        if isinstance(result, SceneError):
            raise result
        return result

    def ask(self, work: Callable[..., object], *arguments: object) -> Any:
        self.send(work, *arguments)
        return self.receive()

    @contextlib.contextmanager
    def _alive(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            process = self._env.processes[0]
            process.join(1)
            raise WorkerLost(
                f"A worker of the task has died, with the exit code {process.exitcode}."
            ) from None

    def reset(self, seed: int | None = None) -> Floats:
        raise NotImplementedError("GymWorkers draws the seeds.")

    def step_async(self, actions: Floats) -> None:
        self.send(_method, "advance", actions)

    def collect(self) -> Step:
        return self.receive()  # type: ignore[no-any-return]

    def with_requests(self, step: Step) -> Step:
        return self.ask(_method, "with_requests", step) if self.agent_spec.masked else step

    def configure(self, parameters: Parameters) -> None:
        self.ask(_method, "configure", parameters)

    def close(self) -> None:
        """One that is busy with a step of no more use is killed."""
        if self._env.closed:
            return
        self._env.closed = True
        process, pipe = self._env.processes[0], self._env.parent_pipes[0]
        with contextlib.suppress(OSError):
            pipe.send(("close", None))
        process.join(2)
        with contextlib.suppress(psutil.Error):
            if process.is_alive():
                psutil.Process(process.pid).kill()
        process.join()
        pipe.close()


class GymWorkers(ConcatScene):
    """The lives' seeds are drawn here, in the order of the copies. So no score depends on the workers.

    :param make: takes a number of copies, and gives their scene
    """

    scenes: Sequence[_Worker]

    def __init__(self, make: Callable[[int], GymScene], env_id: str, num_agents: int, workers: int) -> None:
        shares = [len(share) for share in np.array_split(range(num_agents), workers)]
        with contextlib.ExitStack() as unless_done:
            spec = _portable(gymnasium.registry.get(env_id))
            started = [unless_done.enter_context(_Worker(partial(make, share), spec)) for share in shares]
            for worker in started:
                worker.describe()
            unless_done.pop_all()
        super().__init__(started)
        self._places = [(worker, agent) for worker in started for agent in range(worker.num_agents)]
        self._rng = np.random.default_rng()
        self._obs = np.zeros((num_agents, self.agent_spec.frame_size), np.float32)

    def reset(self, seed: int | None = None) -> Floats:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        return self.restart(np.ones(self.num_agents, bool))[0]

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        self._obs = self._obs.copy()
        busy = []
        for worker, own, obs in zip(self.scenes, self._split(agents), self._split(self._obs), strict=True):
            if own.any():
                worker.send(_method, "reset_agents", episode_seeds(self._rng, own))
                busy.append((worker, obs))
        for worker, obs in busy:
            obs[:] = worker.receive()
        return self._obs, agents

    def _split(self, items: Any) -> list[Any]:
        ends = accumulate(worker.num_agents for worker in self.scenes)
        return [items[end - worker.num_agents : end] for worker, end in zip(self.scenes, ends, strict=True)]

    def step_wait(self) -> Step:
        step = super().step_wait()
        return self.with_requests(step._replace(obs=self.restart(step.done)[0]))

    def with_requests(self, step: Step) -> Step:
        return super().with_requests(step) if self.agent_spec.masked else step

    def get_state(self) -> State:
        """This is the state that one ``GymScene`` would have, so a resumed run may have other workers."""
        parts = [worker.ask(_method, "get_state") for worker in self.scenes]
        state: State = {
            key: [item for part in parts for item in part[key]] for key in parts[0] if key not in _SHARED
        }
        global_rng = np.any([part["global_rng"] for part in parts], axis=0).tolist()
        return state | {
            "obs": np.array(state["obs"]),
            "rng": self._rng.bit_generator.state,
            "global_rng": global_rng,
        }

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        shares = {key: self._split(value) for key, value in state.items() if key not in _SHARED}
        for index, worker in enumerate(self.scenes):
            own = {key: share[index] for key, share in shares.items()}
            worker.ask(_method, "set_state", state | own | {"own": own["own"] or [None]})
        self._obs = np.concatenate([worker.ask(_method, "reset_agents", {}) for worker in self.scenes])

    def raw_view(self) -> RawView | None:
        return self.scenes[0].ask(_method, "raw_view") if self.scenes[0].wrapper_count else None

    def gym_wrappers(self) -> list[Sequence[object]]:
        layers = range(self.scenes[0].wrapper_count)
        return [[_DistantWrapper(worker, layer, agent) for worker, agent in self._places] for layer in layers]

    def owners(self, attribute: str) -> Sequence[object]:
        if hasattr(self, attribute) or attribute == "unwrapped":
            return super().owners(attribute)
        return [_DistantTask(worker, agent) for worker, agent in self._places]


def _portable(spec: EnvSpec | None) -> EnvSpec | None:
    """A worker cannot import a class from a notebook or a script, so that travels whole."""
    if spec and isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return replace(spec, entry_point=load_env_creator(spec.entry_point))  # type: ignore[arg-type]
    return spec


def _wrapper_state(scene: GymScene, layer: int, agent: int, state: State | None = None) -> State | None:
    wrapper = scene.gym_wrappers()[layer][agent]
    return state_of(wrapper) if state is None else restore_wrapper(wrapper, state)  # type: ignore[func-returns-value]


@dataclass
class _DistantWrapper:
    worker: _Worker
    layer: int
    agent: int

    def get_state(self) -> State:
        return self.worker.ask(_wrapper_state, self.layer, self.agent)  # type: ignore[no-any-return]

    def set_state(self, state: State) -> None:
        self.worker.ask(_wrapper_state, self.layer, self.agent, state)


def _attribute(scene: GymScene, agent: int, name: str) -> tuple[str, object]:
    owner = scene.owners(name)[agent]
    if not hasattr(owner, name):
        return "missing", None
    return ("method", None) if callable(value := getattr(owner, name)) else ("value", value)


def _call(
    scene: GymScene, agent: int, name: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    return getattr(scene.owners(name)[agent], name)(*args, **kwargs)


def _assign(scene: GymScene, agent: int, name: str, value: object) -> None:
    setattr(scene.owners(name)[agent], name, value)


class _DistantTask:
    """This serves SB3's ``get_attr``, ``set_attr`` and ``env_method``."""

    def __init__(self, worker: _Worker, agent: int) -> None:
        vars(self)["_ask"] = lambda work, *arguments: worker.ask(work, agent, *arguments)

    def __getattr__(self, name: str) -> Any:
        kind, value = self._ask(_attribute, name)
        if kind == "missing":
            raise AttributeError(name)
        return value if kind == "value" else lambda *args, **kwargs: self._ask(_call, name, args, kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        self._ask(_assign, name, value)
