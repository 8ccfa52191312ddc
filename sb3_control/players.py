"""This module opens the Unity players that the ``env`` settings ask for."""

import contextlib
from collections.abc import Mapping
from multiprocessing.pool import ThreadPool
from pathlib import Path

from . import wrappers
from .config.code import bound
from .config.env import Env
from .config.references import looked_up
from .errors import UserError


def open_players(
    env: Env,
    seed: int,
    parameters: wrappers.Parameters,
    log_file: Path | None,
    apart: bool,
    cast: wrappers.Cast | None,
    rows: Mapping[str, int] | int | None = None,
) -> dict[str, wrappers.Remote]:
    """Return a scene for each behaviour that learns. The players start side by side, and all or none.

    :param rows: those of each player, where a resumed run knows them
    """
    if env.side_channels:
        wrappers.environment_module()  # Without it, their modules cannot import mlagents_envs.
    side_channels = [bound(code, "env.side_channels") for code in env.side_channels]
    statistics = wrappers.Statistics()
    apart = apart and not (env.task or env.wrappers)  # A wrapper takes each step for one of all agents.

    def scenes_of(index: int) -> dict[str, "wrappers.BehaviorScene"]:
        own = wrappers.Statistics() if index else statistics
        if index:
            own.listeners.append(statistics.add_unless_latest)
        player = wrappers.open_player(
            env.executable,
            protocol=env.protocol,
            behavior=env.behavior,
            seed=seed + index,
            reset_parameters=parameters,
            headless=env.headless,
            time_scale=env.time_scale,
            timeout=env.timeout,
            max_restarts=env.max_restarts,
            port=env.port and env.port + index,
            log_file=log_file and _numbered(log_file, index),
            num_areas=env.num_areas,
            group_reward=env.group_reward,
            side_channels=side_channels,
            statistics=own,
            apart=apart,
            room=env.num_agents or rows,
            cast=cast,
            arguments=list(map(str, looked_up({"env.arguments": env.arguments})["env.arguments"])),
            engine={str(name): value for name, value in env.engine.items()},
        )
        opened.callback(player.close)
        if len(player.seats) > 1 and not apart:
            raise UserError(
                f"The player has several behaviours: {', '.join(player.seats)}. Set env.behavior. "
                "They learn together only with env=unity, one of our algorithms and no env.wrappers."
            )
        scenes = {name: wrappers.BehaviorScene(player, name, apart) for name in player.seats}
        for scene in scenes.values():
            _check_fit(env, scene)
        return scenes

    with contextlib.ExitStack() as opened:
        if env.players == 1:
            each = [scenes_of(0)]
        else:
            with ThreadPool(env.players) as pool:
                each = pool.map(scenes_of, range(env.players), 1)
        if any(scenes.keys() != each[0].keys() for scenes in each):
            raise UserError("The players differ in their behaviours. Set env.behavior.")
        joined = {name: _joined([scenes[name] for scenes in each]) for name in each[0]}
        opened.pop_all()
    return joined


def _joined(scenes: list["wrappers.BehaviorScene"]) -> wrappers.Remote:
    return scenes[0] if len(scenes) == 1 else wrappers.ConcatScene(scenes)


def _numbered(log_file: Path, index: int) -> Path:
    return log_file.with_stem(f"{log_file.stem}-{index + 1}") if index else log_file


def _check_fit(env: Env, player: "wrappers.BehaviorScene") -> None:
    sizes = (*player.observation_space.shape, player.agent_spec.action_size)
    expected = env.task.sizes if env.task else sizes
    if sizes != expected:
        raise UserError(
            f"The player has {sizes[0]} observations and {sizes[1]} actions, but env={env.name} has "
            f"{expected[0]} and {expected[1]}. Use env=unity for another task."
        )
    count = player.living
    if not player.apart and env.num_agents not in (None, count):
        raise UserError(
            f"The player has {count} agent(s), but env={env.name} has {env.num_agents}. "
            f"Choose the env that fits, or set env.num_agents={count}."
        )
    for parameters in env.stages:
        player.check(parameters)
