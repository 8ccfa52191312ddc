"""This module manages the settings of torch and the random generators, which the whole process shares."""

import contextlib
import random
import sys
from collections.abc import Iterator

import numpy as np
import torch

from ..wrappers import State


@contextlib.contextmanager
def torch_settings(threads: int, seed: int = 0) -> Iterator[None]:
    """Seed the global generators, and set torch up for small networks."""
    distribution = torch.distributions.Distribution
    threads_before, validated = torch.get_num_threads(), distribution._validate_args
    flushed = sys.float_info.min / 2 == 0  # Torch has no getter.
    torch.set_num_threads(threads)
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    distribution.set_default_validate_args(False)  # We check for non-finite values ourselves.
    # Weight decay drives weights there, where arithmetic is many times slower.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushed)
        torch.set_num_threads(threads_before)
        distribution.set_default_validate_args(validated)


def get_generators(device: torch.device) -> State:
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def set_generators(state: State, device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and device.type == "cuda":
        torch.cuda.set_rng_state(state["cuda"], device)


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """Whatever the block draws, a run that is under way goes on as if it had not."""
    device = torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
    before = get_generators(device)
    try:
        yield
    finally:
        set_generators(before, device)
