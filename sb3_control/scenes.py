"""This module opens the scene that the ``env`` settings ask for."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import gymnasium

from . import extras, wrappers
from .config.code import bound
from .config.env import Env
from .config.references import looked_up
from .config.resources import check_agents
from .config.secrets import without_secrets
from .errors import UserError
from .players import open_players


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
    cast: wrappers.Cast | None = None,
) -> wrappers.Scene:
    """Open a scene, which the caller closes.

    :param pictures: prepare a Gymnasium task for ``render``
    :param apart: the caller can serve agents that decide apart
    :param stage: where the curriculum begins; None is the task itself
    :param cast: says who plays a Unity player's other agents
    """
    if env.backend == "Unity":
        behaviors = open_behaviors(env, seed, player_log, apart, stage, cast)
        if len(behaviors) > 1:
            for each in behaviors.values():
                each.close()
            raise UserError(
                f"The player has several behaviours. Set env.behavior to one of: {', '.join(behaviors)}."
            )
        return transformed(next(iter(behaviors.values())), env, apart, stage)
    factories: Sequence[wrappers.Factory] = [bound(code, "env.wrappers") for code in env.wrappers]
    with _explained(env):
        if env.task:
            scene = env.task.simulator(env.num_agents or 1)
        else:
            scene, factories = _gym_scene(env, factories, pictures)
        if parameters := env.stages[-1 if stage is None else stage]:
            with contextlib.ExitStack() as unless_done:
                unless_done.callback(scene.close)
                if not env.task:
                    scene.configure(env.stages[-1])  # This names all parameters, so a misspelt one shows now.
                scene.configure(parameters)
                unless_done.pop_all()
    return transformed(scene, env, apart, stage, factories)


def _gym_scene(
    env: Env, factories: Sequence[wrappers.Factory], pictures: bool
) -> tuple[wrappers.Scene, Sequence[wrappers.Factory]]:
    kwargs = looked_up(env.kwargs) | ({"render_mode": "rgb_array"} if pictures else {})
    kwargs |= {"lengthen_to": _lengthened(env), "heed_masks": env.action_masks}
    try:
        return wrappers.wrap_task(str(env.id), env.num_agents or 1, factories, kwargs, env.workers)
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


def open_behaviors(
    env: Env,
    seed: int,
    player_log: Path | None,
    apart: bool,
    stage: int | None,
    cast: wrappers.Cast | None,
    rows: Mapping[str, int] | int | None = None,
) -> dict[str, wrappers.Remote]:
    """Open the Unity players, and return the bare scene of each behaviour that learns."""
    with _explained(env):
        return open_players(
            env, seed, env.stages[-1 if stage is None else stage], player_log, apart, cast, rows
        )


def transformed(
    scene: wrappers.Scene,
    env: Env,
    apart: bool,
    stage: int | None,
    factories: Sequence[wrappers.Factory] | None = None,
) -> wrappers.Scene:
    """Add the curriculum, the time limit, the wrappers and the frame stack. On an error, close the scene."""
    with _explained(env), contextlib.ExitStack() as unless_done:
        unless_done.callback(scene.close)
        if factories is None:
            factories = [bound(code, "env.wrappers") for code in env.wrappers]
        if env.curriculum and stage is not None:
            scene = wrappers.Staged(scene, env.stages, stage)
        if env.max_episode_steps:
            limit = wrappers.ApartTimeLimit if apart and env.backend == "Unity" else wrappers.TimeLimit
            scene = limit(scene, env.max_episode_steps)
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
    is_known = env.task or (spec and str(spec.entry_point).startswith("gymnasium.envs."))
    return bool(is_known and not env.wrappers)


def life_steps(env: Env) -> int | None:
    """Return the most steps that a life can take, if that is known."""
    own = env.own_life_steps and max(env.own_life_steps, _lengthened(env))
    return min(filter(None, (own, env.max_episode_steps)), default=None)


def _lengthened(env: Env) -> int:
    """A limit among the task's own arguments stays as it is."""
    return 0 if "max_episode_steps" in env.kwargs else env.max_episode_steps or 0
