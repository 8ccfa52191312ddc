"""``GymWorkers``, which steps parallel Gymnasium envs in several processes, with the same results as one."""

import contextlib
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from operator import methodcaller
from typing import Any

import gymnasium
import numpy as np
import psutil
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.vector import AsyncVectorEnv

from ..errors import SceneError, WorkerLost
from ..gym.scene import GymScene, sample_episode_seeds
from ..scene import ConcatScene, Parameters, Remote, Statistics
from ..state import restore_wrapper, save_wrapper
from ..step import Flags, Floats, State, Step
from .base import RawView

_SHARED_KEYS = ("rng", "global_rng")
"""Keys of a ``GymScene``'s state that are common to all envs. The others hold one item per env."""


class _HostEnv(gymnasium.Env[int, int]):
    """Host of a ``GymScene`` in a worker process, where it is the only env of an ``AsyncVectorEnv``."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)  # type: ignore[assignment]
    scene: GymScene | None = None

    def __init__(self, make: Callable[[], GymScene], spec: EnvSpec | None) -> None:
        self._make = make
        self._env_spec = spec

    def run(self, function: Callable[..., object], *args: object) -> object:
        """Return ``function(scene, *args)``, or its error in a form that any process can unpickle."""
        try:
            return function(self.scene or self._open(), *args)
        except SceneError as error:
            return error
        except Exception as error:
            location = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{location.filename}, line {location.lineno}"
            return WorkerLost(f"The env raised {type(error).__name__} in a worker: {error} ({where}).")

    def _open(self) -> GymScene:
        """Set up the worker process and create its scene."""
        # Survive Ctrl-C, so that the run can write its checkpoint, but never outlive the run itself.
        for signum in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signum, signal.SIG_IGN)
        threading.Thread(target=_exit_after, args=[psutil.Process().parent()], daemon=True).start()
        if self._env_spec:
            gymnasium.registry[self._env_spec.id] = self._env_spec
        self.scene = self._make()
        return self.scene

    def close(self) -> None:
        if self.scene:
            self.scene.close()


def _exit_after(parent: psutil.Process) -> None:
    while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
        threading.Event().wait(0.2)
    os._exit(1)


def _describe_scene(scene: GymScene) -> tuple[object, ...]:
    return scene.agent_spec, scene.num_agents, len(scene.gym_wrappers())


class _Worker(Remote):
    """Main-process handle of one worker."""

    backend = "gymnasium"

    def __init__(self, make: Callable[[], GymScene], spec: EnvSpec | None) -> None:
        # Importing registers the "loky" start method, which unlike spawn does not rerun the user's script.
        import_module("joblib.externals.loky.backend.context")
        self._env = AsyncVectorEnv([partial(_HostEnv, make, spec)], shared_memory=False, context="loky")
        self.statistics = Statistics()
        self.send(_describe_scene)

    def wait_until_ready(self) -> None:
        spec, self.num_agents, self.wrapper_count = self.receive()
        self.adopt(spec)

    def send(self, function: Callable[..., object], *args: object) -> None:
        """Start ``function(scene, *args)`` in the worker. ``receive`` returns its result."""
        with self._detect_exit():
            self._env.call_async("run", function, *args)

    def receive(self) -> Any:
        with self._detect_exit():
            (result,) = self._env.call_wait()
        if isinstance(result, SceneError):
            raise result
        return result

    def call(self, function: Callable[..., object], *args: object) -> Any:
        self.send(function, *args)
        return self.receive()

    @contextlib.contextmanager
    def _detect_exit(self) -> Iterator[None]:
        """Convert a broken pipe to ``WorkerLost``."""
        try:
            yield
        except (EOFError, OSError):
            process = self._env.processes[0]
            process.join(1)
            raise WorkerLost(f"An env worker died with exit code {process.exitcode}.") from None

    def reset(self, seed: int | None = None) -> Floats:
        raise NotImplementedError("GymWorkers draws the seeds.")

    def step_async(self, actions: Floats) -> None:
        self.send(methodcaller("advance", actions))

    def collect(self) -> Step:
        return self.receive()  # type: ignore[no-any-return]

    def with_requests(self, step: Step) -> Step:
        return self.call(methodcaller("with_requests", step))  # type: ignore[no-any-return]

    def configure(self, parameters: Parameters) -> None:
        self.call(methodcaller("configure", parameters))

    def close(self) -> None:
        """Stop the worker. Kill it if it is still busy with a step after two seconds."""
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
    """Parallel Gymnasium envs, divided among worker processes.

    Episode seeds are sampled here, in the order of the envs, so no score depends on the number of workers.

    :param make: creates a scene with the given number of envs
    """

    scenes: Sequence[_Worker]

    def __init__(self, make: Callable[[int], GymScene], env_id: str, num_agents: int, workers: int) -> None:
        sizes = [len(part) for part in np.array_split(range(num_agents), workers)]
        with contextlib.ExitStack() as cleanup:
            spec = _make_portable(gymnasium.registry.get(env_id))
            started = [cleanup.enter_context(_Worker(partial(make, size), spec)) for size in sizes]
            for worker in started:
                worker.wait_until_ready()
            cleanup.pop_all()
        super().__init__(started)
        self._agents = [(worker, agent) for worker in started for agent in range(worker.num_agents)]
        self._rng = np.random.default_rng()
        self._obs = np.zeros((num_agents, self.agent_spec.frame_size), np.float32)

    def reset(self, seed: int | None = None) -> Floats:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        return self.restart(np.ones(self.num_agents, bool))[0]

    def restart(self, agents: Flags) -> tuple[Floats, Flags]:
        self._obs = self._obs.copy()
        busy = []
        for worker, mask, obs in zip(self.scenes, self._split(agents), self._split(self._obs), strict=True):
            if mask.any():
                worker.send(methodcaller("reset_agents", sample_episode_seeds(self._rng, mask)))
                busy.append((worker, obs))
        for worker, obs in busy:
            obs[:] = worker.receive()
        return self._obs, agents

    def _split(self, items: Any) -> list[Any]:
        """Split a sequence with one item per agent into one slice per worker."""
        return [items[slots[0] : slots[-1] + 1] for slots in self._slots]

    def step_wait(self) -> Step:
        step = super().step_wait()
        return self.with_requests(step._replace(obs=self.restart(step.done)[0]))

    def with_requests(self, step: Step) -> Step:
        return super().with_requests(step) if self.agent_spec.masked else step

    def get_state(self) -> State:
        """Return the state that a single ``GymScene`` would have, so a resume may change ``workers``."""
        parts = [worker.call(methodcaller("get_state")) for worker in self.scenes]
        state: State = {
            key: [item for part in parts for item in part[key]] for key in parts[0] if key not in _SHARED_KEYS
        }
        global_rng = np.any([part["global_rng"] for part in parts], axis=0).tolist()
        return state | {
            "obs": np.array(state["obs"]),
            "rng": self._rng.bit_generator.state,
            "global_rng": global_rng,
        }

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        parts = {key: self._split(value) for key, value in state.items() if key not in _SHARED_KEYS}
        for index, worker in enumerate(self.scenes):
            part = {key: values[index] for key, values in parts.items()}
            worker.call(methodcaller("set_state", state | part | {"own": part["own"] or [None]}))
        # Resetting no agents just fetches the observations.
        self._obs = np.concatenate([worker.call(methodcaller("reset_agents", {})) for worker in self.scenes])

    def raw_view(self) -> RawView | None:
        return self.scenes[0].call(methodcaller("raw_view")) if self.scenes[0].wrapper_count else None

    def gym_wrappers(self) -> list[Sequence[object]]:
        layers = range(self.scenes[0].wrapper_count)
        return [[_WrapperProxy(worker, layer, agent) for worker, agent in self._agents] for layer in layers]

    def owners(self, attribute: str) -> Sequence[object]:
        if hasattr(self, attribute) or attribute == "unwrapped":
            return super().owners(attribute)
        return [_EnvProxy(worker, agent) for worker, agent in self._agents]


def _make_portable(spec: EnvSpec | None) -> EnvSpec | None:
    """Replace an entry point in ``__main__``, which a worker cannot import, with the class itself."""
    if spec and isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        return replace(spec, entry_point=load_env_creator(spec.entry_point))  # type: ignore[arg-type]
    return spec


def _wrapper_state(scene: GymScene, layer: int, agent: int, state: State | None = None) -> State | None:
    """Return a wrapper's state, or restore it if ``state`` is given."""
    wrapper = scene.gym_wrappers()[layer][agent]
    return save_wrapper(wrapper) if state is None else restore_wrapper(wrapper, state)  # type: ignore[func-returns-value]


@dataclass
class _WrapperProxy:
    """Proxy for the state of one wrapper instance in a worker."""

    worker: _Worker
    layer: int
    agent: int

    def get_state(self) -> State:
        return self.worker.call(_wrapper_state, self.layer, self.agent)  # type: ignore[no-any-return]

    def set_state(self, state: State) -> None:
        self.worker.call(_wrapper_state, self.layer, self.agent, state)


def _get_attr(scene: GymScene, agent: int, name: str) -> tuple[str, object]:
    owner = scene.owners(name)[agent]
    if not hasattr(owner, name):
        return "missing", None
    return ("method", None) if callable(value := getattr(owner, name)) else ("value", value)


def _invoke(scene: GymScene, agent: int, name: str, args: Sequence[object], kwargs: dict[str, Any]) -> object:
    return getattr(scene.owners(name)[agent], name)(*args, **kwargs)


def _set_attr(scene: GymScene, agent: int, name: str, value: object) -> None:
    setattr(scene.owners(name)[agent], name, value)


class _EnvProxy:
    """Proxy for one env in a worker, for SB3's ``get_attr``, ``set_attr`` and ``env_method``."""

    def __init__(self, worker: _Worker, agent: int) -> None:
        # Bypass __setattr__, which forwards to the worker.
        vars(self)["_call"] = lambda function, *args: worker.call(function, agent, *args)

    def __getattr__(self, name: str) -> Any:
        kind, value = self._call(_get_attr, name)
        if kind == "missing":
            raise AttributeError(name)
        return value if kind == "value" else lambda *args, **kwargs: self._call(_invoke, name, args, kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        self._call(_set_attr, name, value)
