"""This module opens the Unity players that the ``env`` settings ask for."""

import contextlib
from pathlib import Path

from . import wrappers
from .config.code import bound
from .config.schema import Env
from .errors import UserError


def open_players(
    env: Env, seed: int, parameters: wrappers.Parameters, log_file: Path | None, apart: bool
) -> wrappers.Scene:
    if env.side_channels:
        wrappers.environment_module()  # Without it, their modules cannot import mlagents_envs.
    side_channels = [bound(code, "env.side_channels") for code in env.side_channels]
    statistics = wrappers.Statistics()

    def open_player(index: int) -> "wrappers.UnityScene":
        player = wrappers.UnityScene(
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
            statistics=statistics,
            # A wrapper takes each step for one of all agents.
            apart=apart and not (env.task or env.wrappers),
            room=env.num_agents,
        )
        with contextlib.ExitStack() as unless_fit:
            _check_fit(env, unless_fit.enter_context(player))
            unless_fit.pop_all()
        return player

    return open_player(0) if env.players == 1 else wrappers.ConcatScene.launch(env.players, open_player)


def _numbered(log_file: Path, index: int) -> Path:
    return log_file.with_stem(f"{log_file.stem}-{index + 1}") if index else log_file


def _check_fit(env: Env, player: "wrappers.UnityScene") -> None:
    sizes = (*player.observation_space.shape, player.agent_spec.action_size)
    expected = env.task.sizes if env.task else sizes
    if sizes != expected:
        raise UserError(
            f"The player has {sizes[0]} observations and {sizes[1]} actions, but env={env.name} has "
            f"{expected[0]} and {expected[1]}. Use env=unity for another task."
        )
    count = max(player.num_agents, player.living)
    if env.num_agents not in (None, count):
        raise UserError(
            f"The player has {count} agent(s), but env={env.name} has {env.num_agents}. "
            f"Choose the env that fits, or set env.num_agents={count}."
        )
    for parameters in env.stages:
        player.check(parameters)
