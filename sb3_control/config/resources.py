"""Estimate the memory, threads and device that a config needs."""

import contextlib
import os
from itertools import pairwise
from pathlib import Path

import psutil

from ..errors import UserError
from .env import Env
from .schema import Config

_GYM_AGENT_BYTES = 100_000
_THREADED_WORK, _GPU_WORK = 5e7, 1e8  # In the units of _estimate_work.
_WORK_PER_PIXEL = 100  # Multiplications in ML-Agents' simple encoder. SB3's NatureCNN makes 400.


def check_agents(env: Env) -> None:
    """Refuse a number of agents whose envs would not fit in memory."""
    per_agent = env.builtin.agent_bytes if env.builtin else _GYM_AGENT_BYTES
    require((env.num_agents or 1) * per_agent, f"env.num_agents={env.num_agents}")


def check_memory(
    config: Config, num_agents: int, observation_size: int, action_size: int, pixels: int = 0
) -> None:
    """Refuse a buffer, network or batch that would not fit in memory.

    :param pixels: how many of an observation's values are pixels, which take one byte instead of four
    """
    algo = config.algo
    step_bytes = 2 * pixels + 4 * (2 * (observation_size - pixels) + action_size + 12)
    if algo.buffer_size:
        fitting = float(f"{_free_bytes() / 2 / step_bytes:.1g}")
        advice = f" algo.buffer_size={fitting:.0f} would fit." if pixels else ""
        require(algo.buffer_size * step_bytes, f"algo.buffer_size={algo.buffer_size}", advice)
    else:
        transitions = (algo.n_steps or 1) * num_agents
        require(transitions * step_bytes, f"algo.n_steps={algo.n_steps} with {num_agents} agents")
    check_network(config)
    widths = observation_size + sum(map(sum, config.widths))
    if algo.off_policy:
        require(16 * widths * (algo.batch_size or 1), f"algo.batch_size={algo.batch_size}")


def check_network(config: Config) -> None:
    """Refuse a network that would not fit in memory."""
    critics = config.algo.policy_kwargs.n_critics or 1
    require(32 * _count_weights(config) * critics, "A network of these widths")
    quantiles = getattr(config.algo.policy_kwargs, "n_quantiles", 1)
    if isinstance(quantiles, int) and quantiles > 1:
        pairs = (critics * quantiles) ** 2  # TQC's loss compares every pair of quantiles.
        require(16 * pairs * (config.algo.batch_size or 1), f"algo.policy_kwargs.n_quantiles={quantiles}")


def _free_bytes() -> int:
    """Return the available memory, capped by the container's limit."""
    free = psutil.virtual_memory().available
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()))
    return int(free)


def require(needed: int, what: str, advice: str = "") -> None:
    """Raise a ``UserError`` unless ``needed`` bytes are free. ``what`` is the subject of its message."""
    if needed > (free := _free_bytes()):
        gb, free_gb = min(needed, 10**30) / 1e9, free / 1e9
        raise UserError(f"{what} needs {gb:,.1f} GB of memory, but {free_gb:,.1f} GB are free.{advice}")


def _count_weights(config: Config) -> int:
    """Estimate the number of weights of the actor and the critic, assuming 64 inputs."""
    return sum(a * b for widths in config.widths for a, b in pairwise([64, *widths]))


def _estimate_work(config: Config, pixels: int = 0) -> int:
    """Estimate the cost of an update: the multiplications of a forward pass times the batch size."""
    return (_count_weights(config) + _WORK_PER_PIXEL * pixels) * (config.algo.batch_size or 256)


def wants_gpu(config: Config, pixels: int = 0) -> bool:
    """Return whether to use a GPU. Small networks lose more in copies and kernel launches than they gain.

    :param pixels: number of image values in an observation, which go through convolutions
    """
    return _estimate_work(config, pixels) >= _GPU_WORK


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(config: Config, parallel_jobs: int = 1) -> int:
    """Return the number of threads for torch, when ``parallel_jobs`` runs share the machine."""
    if config.threads != "auto":
        return config.threads
    # Threads wait for one another, so one that shares its core with another process stalls them all.
    return max(1, min(core_count() // 2 // parallel_jobs, 8, int(_estimate_work(config) / _THREADED_WORK)))
