"""Creation of envs from the ``env`` options: built-in simulators, Gymnasium envs and Unity players.

An env that is given as a Python function is registered under a Gymnasium id of its own.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import re
import secrets
import types
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from . import wrappers
from .config.code import expand_vars, load_factory
from .config.env import FUNCTIONS, Env
from .config.fields import Tree
from .config.resources import check_agents
from .config.secrets import mask_secrets
from .errors import UserError, plural
from .utils import terminal

EnvFunction = Any
"""What ``env=`` takes: an id, an env, a vector env or a PettingZoo env, or a function that makes one."""

_PLAYER_OPTIONS = ["executable", "protocol", "behavior", "headless", "time_scale", "timeout", "max_restarts"]
_PLAYER_OPTIONS += ["num_areas", "group_reward", "engine"]
"""Options of ``env`` that are passed to ``PlayerSettings`` unchanged."""
_MAX_DEPTH = 6
"""Depth to which a fingerprint follows the objects that a function refers to."""
_local_classes: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
"""A random token for each class defined inside a function, since its name does not identify it."""


def is_instance(env: object) -> bool:
    """Return whether ``env=`` has been given an env itself, and not a way to make one."""
    return isinstance(env, gymnasium.Env) or _has_many_agents(env)


def _has_many_agents(env: object) -> bool:
    return wrappers.is_vector_env(env) or (hasattr(env, "possible_agents") and not isinstance(env, type))


def unwrap_normalizer(env: Any) -> tuple[Any, Tree]:
    """Return ``env`` without an outermost ``VecNormalize``, and the options that take its place."""
    if not (wrappers.is_vector_env(env) and hasattr(type(env), "normalize_obs")):
        return env, {}
    clip = {"normalize.clip": float(env.clip_obs)} if env.norm_obs else {}
    return env.venv, {"normalize.obs": env.norm_obs, "normalize.reward": env.norm_reward} | clip


class _Borrowed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """The user's own instance, which stays open."""

    def close(self) -> None:
        pass


def function_id(make: EnvFunction) -> tuple[str, str]:
    """Return a name for the env that ``make`` creates, and an id that only equivalent functions share."""
    if is_instance(make):  # Instances cannot be compared, so each gets a random id.
        name = "vector" if wrappers.is_vector_env(make) else type(make.unwrapped).__name__
        return name, f"{FUNCTIONS}/{name}.{secrets.token_hex(4)}-v0"
    name = re.sub(r"[^\w.-]", "", getattr(getattr(make, "func", make), "__name__", "")) or "env"
    name = "env" if name == "lambda" else name
    fingerprint = hashlib.sha256(repr(_describe(make, _MAX_DEPTH)).encode()).hexdigest()[:8]
    return name, f"{FUNCTIONS}/{name}.{fingerprint}-v0"


def is_same_env(first: object, second: object) -> bool:
    """Return whether two ids name the same env. Functions match by name, as they may have been edited."""
    names = (re.sub(rf"^({FUNCTIONS}/.+)\.\w+-v0$", r"\1", str(env_id)) for env_id in (first, second))
    return len(set(names)) == 1


def _describe(value: object, depth: int) -> object:
    """Return plain data that identifies ``value``, for a fingerprint.

    Anything that cannot be inspected gets a random token, so that it matches nothing else.
    """
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        return value
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, type) and "<locals>" in value.__qualname__:
        return _local_classes.setdefault(value, secrets.token_hex())
    is_installed = isinstance(value, types.FunctionType) and "-packages" in value.__code__.co_filename
    if is_installed or isinstance(value, type | types.ModuleType | types.BuiltinFunctionType):
        return getattr(value, "__module__", None), getattr(value, "__name__", None)
    if depth == 0:
        return secrets.token_hex()
    return type(value).__name__, [_describe(part, depth - 1) for part in _get_parts(value)]


def _get_parts(value: object) -> list[object]:
    """Return the objects that determine what ``value`` is or does."""
    if isinstance(value, functools.partial):
        return [value.func, *value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.FunctionType):
        names = inspect.getclosurevars(value)
        variables = {**names.globals, **names.nonlocals}
        return [value.__code__, value.__defaults__, value.__kwdefaults__, variables]
    if isinstance(value, types.CodeType):
        return [value.co_code, *value.co_names, *value.co_consts]
    if isinstance(value, Mapping):
        return [part for key in sorted(value, key=repr) for part in (key, value[key])]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return [type(value), vars(value)] if hasattr(value, "__dict__") else [repr(value)]


def register_function(env: Env, make: EnvFunction | None) -> None:
    """Register ``make``, if given, under the id of ``env``. It is called with ``env.kwargs``."""
    if make is None or isinstance(make, str):
        return
    if not env.is_function:
        raise UserError(f"The run's env is {env.name}, which env= cannot replace. Use init_from=DIR.")
    if _has_many_agents(make):
        return _register(env, lambda **_: _check_env(unwrap_normalizer(make)[0], is_ours=False))
    if is_instance(make):
        if env.all_agents > 1 or env.kwargs:
            raise UserError(
                "env.num_agents and env.kwargs cannot change an env. Give a function that makes one."
            )
        return _register(env, lambda **_: _Borrowed(make))
    if not callable(make):
        raise UserError(f"env= takes an id, an env, or a function that returns one, not {make!r:.60}.")
    takes_render_mode = "render_mode" in env.kwargs or "render_mode" in inspect.signature(make).parameters

    def entry_point(**kwargs: object) -> object:
        if not takes_render_mode:
            kwargs.pop("render_mode", None)
        return _check_env(make(**kwargs), is_ours=True)

    _register(env, entry_point)


def _check_env(env: object, is_ours: bool) -> object:
    """Return ``env`` if it is a single Gymnasium env.

    :param is_ours: whether we created the env, and so must close it
    :raises IsVector: to hand a vector env past ``gymnasium.make``, which accepts only single envs
    """
    if _has_many_agents(env):
        raise wrappers.IsVector(env, is_ours)
    if not isinstance(env, gymnasium.Env):
        raise UserError(f"env= must return a Gymnasium env, but returned {env!r:.60}.")
    return env


def _register(env: Env, entry_point: EnvFunction) -> None:
    gymnasium.registry.pop(str(env.id), None)
    gymnasium.register(str(env.id), entry_point, disable_env_checker=True)


def open_players(
    env: Env,
    seed: int,
    log_file: Path | None,
    asynchronous: bool,
    stage: int | None,
    assignment: wrappers.PolicyAssignment | None,
) -> wrappers.Players:
    """Start the Unity players in parallel, with a scene for each behavior that learns and acts at once.

    If one player fails to start, all are closed. See :func:`open_scene` for the other parameters.

    :param log_file: the first player's log, which only a training run has. The others' get a number
    """
    if env.side_channels:
        wrappers.environment_module()  # Without it, their modules cannot import mlagents_envs.
    side_channels = [load_factory(code, "env.side_channels") for code in env.side_channels]
    statistics, is_training = wrappers.Statistics(), log_file is not None
    # A Gymnasium wrapper assumes that all agents act in every step.
    asynchronous = asynchronous and not (env.builtin or env.wrappers)
    shared = {name: getattr(env, name) for name in _PLAYER_OPTIONS}

    def start_player(index: int) -> wrappers.Player:
        player_statistics = wrappers.Statistics() if index else statistics
        if index:
            player_statistics.listeners.append(statistics.add_unless_latest)
        settings = wrappers.PlayerSettings(
            **shared,
            seed=seed + index,
            reset_parameters=env.stages[-1 if stage is None else stage],
            port=env.port and env.port + index,
            log_file=log_file and _number_log_file(log_file, index),
            side_channels=side_channels,
            statistics=player_statistics,
            asynchronous=asynchronous,
            is_training=is_training,
            assignment=assignment or wrappers.PolicyAssignment(),
            arguments=list(map(str, expand_vars({"env.arguments": env.arguments})["env.arguments"])),
        )
        player = wrappers.Player(settings)
        opened.callback(player.close)
        for parameters in env.stages:
            player.session.check(replace(settings, reset_parameters=parameters))
        for slots in player.slots.values():
            _check_player(env, slots.spec, None if asynchronous else slots.needed)
        return player

    with as_user_errors(env), contextlib.ExitStack() as opened:
        if env.players == 1:
            players = wrappers.Players([start_player(0)])
        else:
            with ThreadPool(env.players) as pool:
                players = wrappers.Players(pool.map(start_player, range(env.players), 1))
        players.take_new()
        if len(players.scenes) > 1 and not (is_training and asynchronous):
            raise UserError("The players differ in their behaviors. Set env.behavior.")
        opened.pop_all()
    return players


def _number_log_file(log_file: Path, index: int) -> Path:
    return log_file.with_stem(f"{log_file.stem}-{index + 1}") if index else log_file


def _check_player(env: Env, spec: wrappers.AgentSpec, count: int | None) -> None:
    """Check that a behavior has the sizes and the ``count`` of agents that ``env`` expects."""
    sizes = spec.frame_size, spec.action_size
    expected = env.builtin.sizes if env.builtin else sizes
    if sizes != expected:
        raise UserError(
            f"The player has {sizes[0]} observations and {sizes[1]} actions, but env={env.name} has "
            f"{expected[0]} and {expected[1]}. Use env=unity for another env."
        )
    if count and env.num_agents not in (None, count):
        raise UserError(
            f"The player has {plural(count, 'agent')}, but env={env.name} has {env.num_agents}. "
            f"Choose the env that fits, or set env.num_agents={count}."
        )


def check_scene(env: Env) -> None:
    """Reject an env that is certain to fail, without loading a simulator or starting a player."""
    check_agents(env)
    if env.is_function and env.id not in gymnasium.registry:
        raise UserError(
            f"The env {env.name} was a Python function. Give it again as env=, or name it: env=MODULE:ID."
        )
    with as_user_errors(env):
        if env.executable:
            wrappers.find_executable(env.executable)
        elif env.backend == "gymnasium" and re.fullmatch(r"[^:]+-v\d+", str(env.id)):
            spec = wrappers.find_env_spec(str(env.id))
            if ".box2d." in str(spec.entry_point):
                terminal.require_extra("box2d", spec.id)


def open_scene(
    env: Env,
    seed: int,
    images: bool = False,
    asynchronous: bool = False,
    stage: int | None = None,
    assignment: wrappers.PolicyAssignment | None = None,
) -> wrappers.Scene:
    """Open the env as a scene, which the caller must close.

    :param images: create a Gymnasium env so that it supports ``render``
    :param asynchronous: whether the caller supports agents that act asynchronously
    :param stage: the curriculum stage to start at; None for the final env, without a curriculum
    :param assignment: the policies that control the other agents of a Unity player
    """
    if env.backend == "Unity":
        (behavior,) = open_players(env, seed, None, asynchronous, stage, assignment).scenes.values()
        return apply_transforms(behavior, env, stage)
    factories: Sequence[wrappers.Factory] = [load_factory(code, "env.wrappers") for code in env.wrappers]
    with as_user_errors(env):
        if env.builtin:
            scene = env.builtin.simulator(env.num_agents or 1)
        else:
            scene, factories = _open_gym_scene(env, factories, images)
        if parameters := env.stages[-1 if stage is None else stage]:
            with contextlib.ExitStack() as on_error:
                on_error.callback(scene.close)
                if not env.builtin:
                    # The last stage names every parameter, so a misspelled one fails now.
                    scene.configure(env.stages[-1])
                scene.configure(parameters)
                on_error.pop_all()
    return apply_transforms(scene, env, stage, factories)


def _open_gym_scene(
    env: Env, factories: Sequence[wrappers.Factory], images: bool
) -> tuple[wrappers.Scene, Sequence[wrappers.Factory]]:
    """Return a scene of Gymnasium envs, and the wrappers that remain to be applied to the whole scene."""
    kwargs = expand_vars(env.kwargs) | ({"render_mode": "rgb_array"} if images else {})
    kwargs = dict(kwargs, lengthen_to=_get_extended_limit(env), use_masks=env.action_masks)
    try:
        return wrappers.make_gym_scene(str(env.id), env.num_agents or 1, factories, kwargs, env.workers)
    except wrappers.IsVector as vector:
        if not wrappers.is_vector_env(vector.env):
            return _open_pettingzoo(env, vector, kwargs), []
        scene = wrappers.vector_scene(vector.env, vector.is_ours)
    unsupported = {
        "wrappers": env.wrappers,
        "max_episode_steps": env.max_episode_steps,
        "num_agents": env.num_agents not in (None, scene.num_agents),
    }
    if names := [name for name, is_given in unsupported.items() if is_given]:
        scene.close()
        raise UserError(f"env.{names[0]} cannot change a vector env. Give a function that makes one env.")
    return scene, []


def _open_pettingzoo(env: Env, first: wrappers.IsVector, kwargs: Tree) -> wrappers.Scene:
    """Return a scene of ``env.num_agents`` PettingZoo envs, of which one has been made."""
    if env.wrappers or (env.all_agents > 1 and not first.is_ours):
        raise UserError(
            "A PettingZoo env takes no env.wrappers, and env.num_agents needs a function that makes one."
        )
    made = [first.env]
    for _ in range(env.all_agents - 1):
        try:
            wrappers.make_gym_scene(str(env.id), 1, [], kwargs)
        except wrappers.IsVector as another:
            made.append(another.env)
    return wrappers.PettingZooScene(made, first.is_ours)


def apply_transforms(
    scene: wrappers.Scene, env: Env, stage: int | None, factories: Sequence[wrappers.Factory] | None = None
) -> wrappers.Scene:
    """Apply the curriculum, time limit, wrappers and frame stack. Close the scene on an error.

    :param factories: the wrappers to apply; by default all of ``env.wrappers``
    """
    with as_user_errors(env), contextlib.ExitStack() as on_error:
        on_error.callback(scene.close)
        if factories is None:
            factories = [load_factory(code, "env.wrappers") for code in env.wrappers]
        if env.curriculum and stage is not None:
            scene = wrappers.CurriculumStages(scene, env.stages, stage)
        if env.max_episode_steps:
            scene = wrappers.TimeLimit(scene, env.max_episode_steps)
        if factories:
            scene = wrappers.wrap_scene(scene, factories)
        on_error.pop_all()
    return wrappers.FrameStack(scene, env.frame_stack) if env.frame_stack > 1 else scene


@contextlib.contextmanager
def as_user_errors(env: Env) -> Iterator[None]:
    """Convert a ``SceneError`` to a ``UserError``, with secrets removed from its message."""
    try:
        yield
    except wrappers.SceneError as error:
        raise UserError(mask_secrets(str(error), {"env": env.model_dump()})) from error


def is_safe_to_duplicate(env: Env) -> bool:
    """Return whether a second instance of the env is known to be harmless.

    That holds for our envs and Gymnasium's own. Others may hold a port, a license or a log file.
    """
    spec = gymnasium.registry.get(env.id or "")
    is_known = env.builtin or (spec and str(spec.entry_point).startswith("gymnasium.envs."))
    return bool(is_known and not env.wrappers)


def time_limit(env: Env) -> int | None:
    """Return the maximum length of an agent episode, or None if it is unknown."""
    own_limit = env.own_time_limit and max(env.own_time_limit, _get_extended_limit(env))
    return min(filter(None, (own_limit, env.max_episode_steps)), default=None)


def _get_extended_limit(env: Env) -> int:
    """Return the length to raise the env's own time limit to, or 0. One in ``env.kwargs`` is not raised."""
    return 0 if "max_episode_steps" in env.kwargs else env.max_episode_steps or 0
