"""Agent-steps per second of the built-in simulators, under random actions."""

import time

import numpy as np

from sb3_control.wrappers import CrawlerScene, ReacherScene

from .common import table


def rate(scene, agent_steps):
    actions = np.random.default_rng(0).uniform(-1, 1, (20, scene.num_agents, *scene.action_space.shape))
    for action in actions:
        scene.step(action)
    steps, began = agent_steps // scene.num_agents, time.process_time()
    for step in range(steps):
        scene.step(actions[step % len(actions)])
    return f"{steps * scene.num_agents / (time.process_time() - began):,.0f}"


if __name__ == "__main__":
    cases = [(ReacherScene, n, 600_000) for n in (20, 200, 2000)] + [
        (CrawlerScene, n, 48_000) for n in (12, 120, 1200)
    ]
    rows = ((kind.__name__, count, rate(kind(count), steps)) for kind, count, steps in cases)
    table(["Scene", "Agents", "Agent-steps per CPU second"], rows)
