"""An episode of the default recipe, updating at every step, with 100,000 and 1,000,000 stored transitions."""

import statistics
import time

import numpy as np
from stable_baselines3.common.logger import Logger

from sb3_control.agents.build import build_model
from sb3_control.agents.checkpoint import torch_settings
from sb3_control.envs import open_scene

from .common import configure, table


def filled(stored, prioritized):
    config = configure(
        f"algo.buffer_size={stored}", f"replay.prioritized={prioritized}", "algo.learning_starts=0"
    )
    model = build_model(config, open_scene(config.env, 0))
    model.set_logger(Logger(None, []))
    buffer = model.learn(2000).replay_buffer
    state = buffer.get_state()
    del state["written"]
    copies = stored // len(state["weights"])
    buffer.set_state(
        {key: np.concatenate([value] * copies) if value.ndim else value for key, value in state.items()}
    )
    return model


def measure(prioritized):
    """Time both buffer sizes in alternating tenths of an episode, so that load affects both alike."""
    models, seconds = [filled(stored, prioritized) for stored in (100_000, 1_000_000)], ([], [])
    for _ in range(10):
        for model, times in zip(models, seconds, strict=True):
            began = time.process_time()
            model.learn(2000, reset_num_timesteps=False, log_interval=None)
            times.append(time.process_time() - began)
    small, large = (10 * statistics.median(times) for times in seconds)
    return (
        "prioritized" if prioritized else "uniform",
        f"{small:.2f} s",
        f"{large:.2f} s",
        f"{large / small:.2f}",
    )


if __name__ == "__main__":
    with torch_settings(1):
        table(["Replay", "100,000 stored", "1,000,000 stored", "Ratio"], map(measure, (False, True)))
