"""This module opens the scene that the ``env`` settings ask for."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import re
import secrets
import types
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path

import gymnasium
import numpy as np

from . import wrappers
from .config.code import bound, looked_up
from .config.env import FUNCTIONS, Env
from .config.resources import check_agents
from .config.secrets import without_secrets
from .errors import UserError
from .utils import terminal

# MERGED: A task that is given as a Python function gets a Gymnasium id of its own.

EnvFunction = Callable[..., object]
_DEEPEST = 6
_local_classes: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()


def function_id(make: EnvFunction) -> tuple[str, str]:
    """Return a name for the task that ``make`` returns, and an id that only functions which are alike
    share.
    """
    if wrappers.is_vector_env(make):  # Nothing tells whether another is alike.
        return "vector", f"{FUNCTIONS}/vector.{secrets.token_hex(4)}-v0"
    name = re.sub(r"[^\w.-]", "", getattr(getattr(make, "func", make), "__name__", "")) or "env"
    name = "env" if name == "lambda" else name
    fingerprint = hashlib.sha256(repr(_described(make, _DEEPEST)).encode()).hexdigest()[:8]
    return name, f"{FUNCTIONS}/{name}.{fingerprint}-v0"


def is_same_env(first: object, second: object) -> bool:
    """Compare two ids. A function goes by its name, since it may have been edited since."""
    names = (re.sub(rf"^({FUNCTIONS}/.+)\.\w+-v0$", r"\1", str(env_id)) for env_id in (first, second))
    return len(set(names)) == 1


def _described(value: object, depth: int) -> object:
    """Return plain data that tells ``value`` from others.

    What cannot be looked into is unlike anything else.
    """
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        return value
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, type) and "<locals>" in value.__qualname__:
        return _local_classes.setdefault(value, secrets.token_hex())
    if isinstance(value, type | types.ModuleType | types.BuiltinFunctionType) or _is_a_librarys(value):
        return getattr(value, "__module__", None), getattr(value, "__name__", None)
    if depth == 0:
        return secrets.token_hex()
    return type(value).__name__, [_described(part, depth - 1) for part in _parts(value)]


def _is_a_librarys(value: object) -> bool:
    return isinstance(value, types.FunctionType) and "-packages" in value.__code__.co_filename


def _parts(value: object) -> list[object]:
    if isinstance(value, functools.partial):
        return [value.func, *value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        names = inspect.getclosurevars(value)
        return [
            value.__code__,
            value.__defaults__,
            value.__kwdefaults__,
            {**names.globals, **names.nonlocals},
        ]
    if isinstance(value, types.CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, Mapping):
        return [part for key in sorted(value, key=repr) for part in (key, value[key])]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return [type(value), vars(value)] if hasattr(value, "__dict__") else [repr(value)]


def bind(env: Env, make: EnvFunction | None) -> None:
    """Let the id of a task that was given as a function stand for ``make``, which takes ``env.kwargs``."""
    if make is None:
        return
    if not env.is_function:
        raise UserError(f"The run's task is {env.name}, which env= cannot replace. Use init_from=DIR.")
    if wrappers.is_vector_env(make):
        return _register(env, lambda **_: _as_task(make, is_ours=False))
    if not callable(make):
        raise UserError(f"env= takes a function that returns a Gymnasium env, not {make!r:.60}.")
    takes_render_mode = "render_mode" in env.kwargs or "render_mode" in inspect.signature(make).parameters

    def entry_point(**kwargs: object) -> object:
        if not takes_render_mode:
            kwargs.pop("render_mode", None)
        return _as_task(make(**kwargs), is_ours=True)

    _register(env, entry_point)


def _as_task(made: object, is_ours: bool) -> object:
    if wrappers.is_vector_env(made):
        raise wrappers.IsVector(made, is_ours)
    if not isinstance(made, gymnasium.Env):
        raise UserError(f"env= must return a Gymnasium env, but returned {made!r:.60}.")
    return made


def _register(env: Env, entry_point: EnvFunction) -> None:
    gymnasium.registry.pop(str(env.id), None)
    gymnasium.register(str(env.id), entry_point, disable_env_checker=True)  # type: ignore[arg-type]


# MERGED: This module opens the Unity players that the ``env`` settings ask for.


_PLAYER_OPTIONS = ["executable", "protocol", "behavior", "headless", "time_scale", "timeout", "max_restarts"]
_PLAYER_OPTIONS += ["num_areas", "group_reward", "engine"]
"""Options of ``env`` that go to ``PlayerSettings`` as they are."""


def open_behaviors(
    env: Env,
    seed: int,
    log_file: Path | None,
    asynchronous: bool,
    stage: int | None,
    assignment: wrappers.PolicyAssignment | None,
    rows: Mapping[str, int] | int | None = None,
) -> dict[str, wrappers.Remote]:
    """Return a scene for each behaviour that learns. The players start side by side, and all or none.

    :param rows: those of each player, where a resumed run knows them
    """
    if env.side_channels:
        wrappers.environment_module()  # Without it, their modules cannot import mlagents_envs.
    side_channels = [bound(code, "env.side_channels") for code in env.side_channels]
    statistics = wrappers.Statistics()
    # A Gymnasium wrapper takes each step for one of all agents.
    asynchronous = asynchronous and not (env.builtin or env.wrappers)
    shared = {name: getattr(env, name) for name in _PLAYER_OPTIONS}

    def scenes_of(index: int) -> dict[str, wrappers.BehaviorScene]:
        own = wrappers.Statistics() if index else statistics
        if index:
            own.listeners.append(statistics.add_unless_latest)
        settings = wrappers.PlayerSettings(
            **shared,
            seed=seed + index,
            reset_parameters=env.stages[-1 if stage is None else stage],
            port=env.port and env.port + index,
            log_file=log_file and _numbered(log_file, index),
            side_channels=side_channels,
            statistics=own,
            asynchronous=asynchronous,
            capacity=env.num_agents or rows,
            assignment=assignment or wrappers.PolicyAssignment(),
            arguments=list(map(str, looked_up({"env.arguments": env.arguments})["env.arguments"])),
        )
        player = wrappers.Player(settings)
        opened.callback(player.close)
        if len(player.slots) > 1 and not asynchronous:
            raise UserError(
                f"The player has several behaviours: {', '.join(player.slots)}. Set env.behavior. "
                "They learn together only with env=unity, one of our algorithms and no env.wrappers."
            )
        scenes = {name: wrappers.BehaviorScene(player, name, asynchronous) for name in player.slots}
        for scene in scenes.values():
            _check_fit(env, scene)
        return scenes

    with _explained(env), contextlib.ExitStack() as opened:
        if env.players == 1:
            each = [scenes_of(0)]
        else:
            with ThreadPool(env.players) as pool:
                each = pool.map(scenes_of, range(env.players), 1)
        if any(scenes.keys() != each[0].keys() for scenes in each):
            raise UserError("The players differ in their behaviours. Set env.behavior.")
        behaviors: dict[str, wrappers.Remote] = dict(each[0])
        if env.players > 1:
            behaviors = {name: wrappers.ConcatScene([scenes[name] for scenes in each]) for name in behaviors}
        opened.pop_all()
    return behaviors


def _numbered(log_file: Path, index: int) -> Path:
    return log_file.with_stem(f"{log_file.stem}-{index + 1}") if index else log_file


def _check_fit(env: Env, player: wrappers.BehaviorScene) -> None:
    sizes = (*player.observation_space.shape, player.agent_spec.action_size)
    expected = env.builtin.sizes if env.builtin else sizes
    if sizes != expected:
        raise UserError(
            f"The player has {sizes[0]} observations and {sizes[1]} actions, but env={env.name} has "
            f"{expected[0]} and {expected[1]}. Use env=unity for another task."
        )
    count = player.living
    if not player.asynchronous and env.num_agents not in (None, count):
        raise UserError(
            f"The player has {count} agent(s), but env={env.name} has {env.num_agents}. "
            f"Choose the env that fits, or set env.num_agents={count}."
        )
    for parameters in env.stages:
        player.check(parameters)


# MERGED: This module opens the scene that the ``env`` settings ask for.


def check_scene(env: Env) -> None:
    """Refuse what is sure to fail, without loading a simulator or starting a player."""
    check_agents(env)
    if env.is_function and env.id not in gymnasium.registry:
        raise UserError(
            f"The task {env.name} was a Python function. Give it again as env=, or name it: env=MODULE:ID."
        )
    try:
        if env.executable:
            wrappers.find_executable(env.executable)
        elif env.backend == "gymnasium" and re.fullmatch(r"[^:]+-v\d+", str(env.id)):
            spec = wrappers.find_env_spec(str(env.id))
            if ".box2d." in str(spec.entry_point):
                terminal.require_extra("box2d", spec.id)
    except wrappers.SceneError as error:
        raise UserError(str(error)) from error


def open_scene(
    env: Env,
    seed: int,
    images: bool = False,
    asynchronous: bool = False,
    stage: int | None = None,
    assignment: wrappers.PolicyAssignment | None = None,
) -> wrappers.Scene:
    """Open a scene, which the caller closes.

    :param pictures: prepare a Gymnasium task for ``render``
    :param apart: the caller can serve agents that decide apart
    :param stage: where the curriculum begins; None is the task itself
    :param cast: says who plays a Unity player's other agents
    """
    if env.backend == "Unity":
        behaviors = open_behaviors(env, seed, None, asynchronous, stage, assignment)
        if len(behaviors) > 1:
            for each in behaviors.values():
                each.close()
            raise UserError(
                f"The player has several behaviours. Set env.behavior to one of: {', '.join(behaviors)}."
            )
        return transformed(next(iter(behaviors.values())), env, stage)
    factories: Sequence[wrappers.Factory] = [bound(code, "env.wrappers") for code in env.wrappers]
    with _explained(env):
        if env.builtin:
            scene = env.builtin.simulator(env.num_agents or 1)
        else:
            scene, factories = _gym_scene(env, factories, images)
        if parameters := env.stages[-1 if stage is None else stage]:
            with contextlib.ExitStack() as unless_done:
                unless_done.callback(scene.close)
                if not env.builtin:
                    scene.configure(env.stages[-1])  # This names all parameters, so a misspelt one shows now.
                scene.configure(parameters)
                unless_done.pop_all()
    return transformed(scene, env, stage, factories)


def _gym_scene(
    env: Env, factories: Sequence[wrappers.Factory], images: bool
) -> tuple[wrappers.Scene, Sequence[wrappers.Factory]]:
    kwargs = looked_up(env.kwargs) | ({"render_mode": "rgb_array"} if images else {})
    kwargs |= {"lengthen_to": _lengthened(env), "heed_masks": env.action_masks}
    try:
        return wrappers.make_gym_scene(str(env.id), env.num_agents or 1, factories, kwargs, env.workers)
    except wrappers.IsVector as given:
        scene = wrappers.vector_scene(given.env, given.is_ours)
    asked = {
        "wrappers": env.wrappers,
        "max_episode_steps": env.max_episode_steps,
        "num_agents": env.num_agents not in (None, scene.num_agents),
    }
    if names := [name for name, is_given in asked.items() if is_given]:
        scene.close()
        raise UserError(f"env.{names[0]} cannot change a vector env. Give a function that makes one copy.")
    return scene, []


def transformed(
    scene: wrappers.Scene, env: Env, stage: int | None, factories: Sequence[wrappers.Factory] | None = None
) -> wrappers.Scene:
    """Add the curriculum, the time limit, the wrappers and the frame stack. On an error, close the scene."""
    with _explained(env), contextlib.ExitStack() as unless_done:
        unless_done.callback(scene.close)
        if factories is None:
            factories = [bound(code, "env.wrappers") for code in env.wrappers]
        if env.curriculum and stage is not None:
            scene = wrappers.CurriculumStages(scene, env.stages, stage)
        if env.max_episode_steps:
            scene = wrappers.TimeLimit(scene, env.max_episode_steps)
        if factories:
            scene = wrappers.wrap_scene(scene, factories)
        unless_done.pop_all()
    return wrappers.FrameStack(scene, env.frame_stack) if env.frame_stack > 1 else scene


@contextlib.contextmanager
def _explained(env: Env) -> Iterator[None]:
    try:
        yield
    except wrappers.SceneError as error:
        raise UserError(without_secrets(str(error), {"env": env.model_dump()})) from error


def minds_no_copy(env: Env) -> bool:
    """Return whether the task is ours or Gymnasium's. Another may hold a port, a licence or a log file."""
    spec = gymnasium.registry.get(env.id or "")
    is_known = env.builtin or (spec and str(spec.entry_point).startswith("gymnasium.envs."))
    return bool(is_known and not env.wrappers)


def time_limit(env: Env) -> int | None:
    """Return the most steps that a life can take, if that is known."""
    own = env.own_time_limit and max(env.own_time_limit, _lengthened(env))
    return min(filter(None, (own, env.max_episode_steps)), default=None)


def _lengthened(env: Env) -> int:
    """A limit among the task's own arguments stays as it is."""
    return 0 if "max_episode_steps" in env.kwargs else env.max_episode_steps or 0
