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
from .players import open_players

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


def open_scene(
    env: Env,
    seed: int,
    player_log: Path | None = None,
    pictures: bool = False,
    apart: bool = False,
    stage: int | None = None,
) -> wrappers.Scene:
    """The caller closes it.

    :param pictures: prepare a Gymnasium task for ``render``
    :param apart: the caller can serve agents that decide apart
    :param stage: where the curriculum begins; None is the task itself
    """
    factories: Sequence[wrappers.Factory] = [bound(code, "env.wrappers") for code in env.wrappers]
    parameters = env.stages[-1 if stage is None else stage]
    scene: wrappers.Scene
    try:
        if env.backend == "Unity":
            scene = open_players(env, seed, parameters, player_log, apart)
        elif env.task:
            scene = env.task.simulator(env.num_agents or 1)
            if parameters:
                scene.configure(parameters)
        else:
            kwargs = env.kwargs | ({"render_mode": "rgb_array"} if pictures else {})
            scene, factories = wrappers.wrap_task(str(env.id), env.num_agents or 1, factories, kwargs)
        if env.curriculum and stage is not None:
            scene = wrappers.Staged(scene, env.stages, stage)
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
