"""What a config means for a scene of a given size: updates, memory and threads."""

import contextlib
import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import psutil

from .errors import UserError
from .schema import CRAWLER, REACHER, Config, Env

TASK_SIZES = {REACHER: (33, 4), CRAWLER: (129, 20)}
"""Observations and actions of one agent."""

LIFE_STEPS = 1001
_AGENT_BYTES = {REACHER: 4_000, CRAWLER: 10_000}
_GYM_AGENT_BYTES = 100_000
_THREADED_WORK, _GPU_WORK = 3e7, 1e8  # weights times batch


def rollout_steps(config: Config) -> int | None:
    """Steps of the scene between rounds of updates; None if that is an episode."""
    if not config.algo.off_policy:
        return config.algo.n_steps
    period = config.algo.train_freq or 1
    return period if isinstance(period, int) else period[0] if period[1] == "step" else None


def updates_per_round(config: Config, transitions: int) -> int:
    algo = config.algo
    if algo.off_policy:
        return (
            transitions
            if algo.gradient_steps == -1
            else 1
            if algo.gradient_steps is None
            else algo.gradient_steps
        )
    return (algo.n_epochs or 1) * -(-transitions // (algo.batch_size or transitions))


def explain(config: Config, num_agents: int) -> Iterator[str]:
    """The settings in terms of transitions, of which every step of the scene gives one per agent."""
    algo, steps = config.algo, rollout_steps(config)
    if steps:
        transitions = steps * num_agents
        updates = updates_per_round(config, transitions)
        yield (
            f"Every {steps:,} step(s) give {transitions:,} transitions and {updates:,} update(s): "
            f"{updates / transitions:.3g} updates per transition."
        )
    if algo.buffer_size:
        yield (
            f"The buffer holds the last {algo.buffer_size // num_agents:,} steps of each agent; "
            f"learning starts after {(algo.learning_starts or 0) // num_agents:,} steps."
        )
    if (plateau := config.optim.plateau).score is not None:
        yield f"While the score is {plateau.score:g} or more, {plateau.share:.0%} of the updates are made."


def cautions(config: Config, num_agents: int, life_steps: int | None) -> Iterator[str]:
    """Settings that work, but not as their user is likely to expect."""
    budgets = [config.max_env_steps, life_steps and config.episodes * life_steps * num_agents]
    budget = min(filter(None, budgets), default=None)
    rollout = (rollout_steps(config) or 0) * num_agents
    if budget and rollout > budget:
        yield f"A rollout of {rollout:,} env steps is longer than the whole budget of {budget:,}."
    if budget and (config.algo.learning_starts or 0) >= budget:
        yield f"algo.learning_starts takes the whole budget of {budget:,} env steps: nothing will be learnt."
    if config.algo.name in ("ddpg", "td3") and config.noise.kind == "none":
        yield "With noise.kind=none this algorithm does not explore."


def check_agents(env: Env) -> None:
    per_agent = _AGENT_BYTES.get(env.id or "", _GYM_AGENT_BYTES)
    _require((env.num_agents or 1) * per_agent, f"env.num_agents={env.num_agents}")


def check_memory(config: Config, num_agents: int, observation_size: int, action_size: int) -> None:
    algo = config.algo
    row = 4 * (2 * observation_size + action_size + 12)
    if algo.buffer_size:
        _require(algo.buffer_size * row, f"algo.buffer_size={algo.buffer_size}")
    else:
        _require(
            (algo.n_steps or 1) * num_agents * row, f"algo.n_steps={algo.n_steps} with {num_agents} agents"
        )
    check_network(config)
    widths = observation_size + sum(map(sum, config.widths))
    _require(16 * widths * (algo.batch_size or 1) * algo.off_policy, f"algo.batch_size={algo.batch_size}")


def check_network(config: Config) -> None:
    _require(32 * _weights(config), "A network of these widths")


def _require(needed: int, what: str) -> None:
    free = psutil.virtual_memory().available
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()))
    if needed > free:
        raise UserError(f"{what} needs {needed / 1e9:,.1f} GB of memory, but {free / 1e9:,.1f} GB are free.")


def _weights(config: Config) -> int:
    return sum(a * b for widths in config.widths for a, b in pairwise([64, *widths]))


def _work(config: Config) -> int:
    return _weights(config) * (config.algo.batch_size or 256)


def wants_gpu(config: Config) -> bool:
    """Small networks lose more in copies and kernel launches than a GPU gains."""
    return _work(config) >= _GPU_WORK


def thread_count(config: Config, parallel_jobs: int = 1) -> int:
    if config.threads != "auto":
        return config.threads
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores // parallel_jobs, 8, int(_work(config) / _THREADED_WORK)))
