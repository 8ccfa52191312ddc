"""This module works out the memory, threads and device that a config calls for."""

import contextlib
import os
from itertools import pairwise
from pathlib import Path

import psutil

from ..errors import UserError
from .env import Env
from .schema import Config

_GYM_AGENT_BYTES = 100_000
_THREADED_WORK, _GPU_WORK = 5e7, 1e8  # Work is the number of weights times the batch size.


def check_agents(env: Env) -> None:
    per_agent = env.builtin.agent_bytes if env.builtin else _GYM_AGENT_BYTES
    require((env.num_agents or 1) * per_agent, f"env.num_agents={env.num_agents}")


def check_memory(
    config: Config, num_agents: int, observation_size: int, action_size: int, pixels: int = 0
) -> None:
    """So many ``pixels`` among the observations are stored as bytes."""
    algo = config.algo
    row = 2 * pixels + 4 * (2 * (observation_size - pixels) + action_size + 12)
    if algo.buffer_size:
        fitting = float(f"{_free_bytes() / 2 / row:.1g}")
        advice = f" algo.buffer_size={fitting:.0f} would fit." if pixels else ""
        require(algo.buffer_size * row, f"algo.buffer_size={algo.buffer_size}", advice)
    else:
        require(
            (algo.n_steps or 1) * num_agents * row, f"algo.n_steps={algo.n_steps} with {num_agents} agents"
        )
    check_network(config)
    widths = observation_size + sum(map(sum, config.widths))
    if algo.off_policy:
        require(16 * widths * (algo.batch_size or 1), f"algo.batch_size={algo.batch_size}")


def check_network(config: Config) -> None:
    critics = config.algo.policy_kwargs.n_critics or 1
    require(32 * _weights(config) * critics, "A network of these widths")
    quantiles = getattr(config.algo.policy_kwargs, "n_quantiles", 1)
    if isinstance(quantiles, int) and quantiles > 1:
        pairs = (critics * quantiles) ** 2  # TQC compares each with each
        require(16 * pairs * (config.algo.batch_size or 1), f"algo.policy_kwargs.n_quantiles={quantiles}")


def _free_bytes() -> int:
    free = psutil.virtual_memory().available
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()))
    return int(free)


def require(needed: int, what: str, advice: str = "") -> None:
    if needed > (free := _free_bytes()):
        gigabytes = min(needed, 10**30) / 1e9
        raise UserError(
            f"{what} needs {gigabytes:,.1f} GB of memory, but {free / 1e9:,.1f} GB are free.{advice}"
        )


def _weights(config: Config) -> int:
    return sum(a * b for widths in config.widths for a, b in pairwise([64, *widths]))


def _work(config: Config) -> int:
    return _weights(config) * (config.algo.batch_size or 256)


def wants_gpu(config: Config) -> bool:
    """Small networks lose more in copies and kernel launches than a GPU gains."""
    return _work(config) >= _GPU_WORK


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(config: Config, parallel_jobs: int = 1) -> int:
    if config.threads != "auto":
        return config.threads
    # Threads wait for one another, so one that shares its core with another process holds all up.
    return max(1, min(core_count() // 2 // parallel_jobs, 8, int(_work(config) / _THREADED_WORK)))
