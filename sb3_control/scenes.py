"""From ``env`` settings to a scene."""

import re
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path

import gymnasium

from . import extras, wrappers
from .config.code import bound
from .config.resources import check_agents
from .config.schema import FUNCTIONS, Env
from .errors import UserError

EnvFunction = Callable[[], object]


def function_id(make: EnvFunction) -> tuple[str, str]:
    """A name for the task that ``make`` returns, and an id that no other has."""
    name = re.sub(r"[^\w.-]", "", getattr(getattr(make, "func", make), "__name__", "")) or "env"
    name = "env" if name == "lambda" else name
    return name, f"{FUNCTIONS}/{name}.{secrets.token_hex(4)}-v0"


def bind(env: Env, make: EnvFunction | None) -> None:
    """Let the id of a task that was given as a function stand for ``make``."""
    if make is None:
        return
    if not env.is_function:
        raise UserError(f"The run's task is {env.name}, which env= cannot replace. Use init_from=DIR.")
    if not callable(make):
        raise UserError(f"env= takes a function that returns a Gymnasium env, not {make!r:.60}.")

    def entry_point(**_: object) -> object:
        if not isinstance(made := make(), gymnasium.Env):
            raise UserError(f"env= must return a Gymnasium env, but returned {made!r:.60}.")
        return made

    gymnasium.registry.pop(str(env.id), None)
    gymnasium.register(str(env.id), entry_point, disable_env_checker=True)  # type: ignore[arg-type]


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
            spec = wrappers.find_task(str(env.id))
            if ".box2d." in str(spec.entry_point):
                extras.require("box2d", spec.id)
    except wrappers.SceneError as error:
        raise UserError(str(error)) from error


def open_scene(env: Env, seed: int, player_log: Path | None = None, pictures: bool = False) -> wrappers.Scene:
    """The caller closes it. ``pictures`` prepares a Gymnasium task for ``render``."""
    factories: Sequence[wrappers.Factory] = [bound(code, "env.wrappers") for code in env.wrappers]
    scene: wrappers.Scene
    try:
        if env.backend == "Unity":
            scene = _open_player(env, seed, player_log)
        elif env.task:
            scene = env.task.simulator(env.num_agents or 1, **_parameters(env))
        else:
            kwargs = env.kwargs | ({"render_mode": "rgb_array"} if pictures else {})
            scene, factories = wrappers.wrap_task(str(env.id), env.num_agents or 1, factories, kwargs)
        if env.max_episode_steps:
            scene = wrappers.TimeLimit(scene, env.max_episode_steps)
        scene = wrappers.wrap_scene(scene, factories)
        return wrappers.FrameStack(scene, env.frame_stack) if env.frame_stack > 1 else scene
    except wrappers.SceneError as error:
        raise UserError(str(error)) from error


def why_no_pictures(env: Env) -> str | None:
    """None if the task can be drawn. A Gymnasium task does not always say, so one copy is tried."""
    if env.backend != "gymnasium":
        return None
    try:
        with wrappers.GymScene(str(env.id), 1, **env.kwargs | {"render_mode": "rgb_array"}) as scene:
            scene.reset(0)
            scene.render()
    except wrappers.NoPictures as error:
        return str(error)
    return None


def life_steps(env: Env) -> int | None:
    """The most steps that a life can take, if that is known."""
    spec = gymnasium.registry.get((env.id or "").rpartition(":")[2])
    limit = env.task.life_steps if env.task else getattr(spec, "max_episode_steps", None)
    return min(filter(None, (limit, env.max_episode_steps)), default=None)


def _parameters(env: Env) -> dict[str, float]:
    """The options that a built-in task takes, as a simulator or in a player."""
    values = {name: getattr(env, name) for name in (env.task.parameters if env.task else ())}
    return {name: value for name, value in values.items() if value is not None}


def _open_player(env: Env, seed: int, log_file: Path | None) -> wrappers.Scene:
    scene = wrappers.UnityScene(
        env.executable,
        protocol=env.protocol,
        behavior=env.behavior,
        seed=seed,
        reset_parameters=_parameters(env) | env.reset_parameters,
        headless=env.headless,
        time_scale=env.time_scale,
        timeout=env.timeout,
        max_restarts=env.max_restarts,
        port=env.port,
        log_file=log_file,
    )
    sizes = (*scene.observation_space.shape, scene.layout.action_size)
    expected = env.task.sizes if env.task else sizes
    if sizes != expected:
        problem = (
            f"The player has {sizes[0]} observations and {sizes[1]} actions, but env={env.name} has "
            f"{expected[0]} and {expected[1]}. Use env=unity for another task."
        )
    elif env.num_agents not in (None, scene.num_agents):
        problem = (
            f"The player has {scene.num_agents} agent(s), but env={env.name} has {env.num_agents}. "
            f"Choose the env that fits, or set env.num_agents={scene.num_agents}."
        )
    else:
        return scene
    scene.close()
    raise UserError(problem)
