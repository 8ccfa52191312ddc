"""From ``env`` settings to a scene."""

import re
from pathlib import Path

import gymnasium

from . import wrappers
from .errors import UserError
from .schema import CRAWLER, REACHER, Env
from .sizing import LIFE_STEPS, TASK_SIZES, check_agents


def check_scene(env: Env) -> None:
    """Refuse what is sure to fail, without loading a simulator or starting a player."""
    check_agents(env)
    try:
        if env.executable:
            wrappers.find_executable(env.executable)
        elif env.backend == "gymnasium" and ":" not in str(env.id) and re.search(r"-v\d+$", str(env.id)):
            gymnasium.spec(str(env.id))
    except (wrappers.SceneError, gymnasium.error.Error) as error:
        raise UserError(str(error)) from error


def open_scene(env: Env, seed: int, player_log: Path | None = None, pictures: bool = False) -> wrappers.Scene:
    """The caller closes it. ``pictures`` prepares a Gymnasium task for ``render``."""
    goal = {name: value for name in ("goal_size", "goal_speed") if (value := getattr(env, name)) is not None}
    scene: wrappers.Scene
    try:
        if env.backend == "Unity":
            scene = _open_player(env, seed, goal, player_log)
        elif env.id == REACHER:
            scene = wrappers.ReacherScene(env.num_agents or 1, **goal)
        elif env.id == CRAWLER:
            scene = wrappers.CrawlerScene(env.num_agents or 1)
        else:
            kwargs = env.kwargs | ({"render_mode": "rgb_array"} if pictures else {})
            scene = wrappers.GymScene(str(env.id), env.num_agents or 1, **kwargs)
    except wrappers.SceneError as error:
        raise UserError(str(error)) from error
    return wrappers.TimeLimit(scene, env.max_episode_steps) if env.max_episode_steps else scene


def life_steps(env: Env) -> int | None:
    """The most steps that a life can take, if that is known."""
    spec = gymnasium.registry.get(env.id or "")
    limit = LIFE_STEPS if env.id in TASK_SIZES else spec.max_episode_steps if spec else None
    return min(filter(None, (limit, env.max_episode_steps)), default=None)


def _open_player(env: Env, seed: int, goal: dict[str, float], log_file: Path | None) -> wrappers.Scene:
    scene = wrappers.UnityScene(
        env.executable,
        protocol=env.protocol,
        behavior=env.behavior,
        seed=seed,
        reset_parameters=goal | env.reset_parameters,
        headless=env.headless,
        time_scale=env.time_scale,
        timeout=env.timeout,
        max_restarts=env.max_restarts,
        port=env.port,
        log_file=log_file,
    )
    sizes = (*scene.observation_space.shape, *scene.action_space.shape)
    expected = TASK_SIZES.get(env.id or "", sizes)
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
