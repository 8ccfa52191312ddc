"""A course actor's file holds no activations. So each of its few readings plays, and the best is taken."""

import numpy as np

from ..config.env import Env
from ..policy.controller import Controller, scene_for
from ..policy.policy import Policy
from ..terminal import say, shell_argument
from ..wrappers import TASKS, Array, Scene

STEPS, SEED = 300, 6_000_011
LEAD = 0.2
"""A less common reading must be better by this share, since a wrong one may gain a tenth by luck."""
LEARNT = 0.1
"""An actor that has learnt a course task earns at least this share of what solves it."""


def tried_on_its_task(policy: Policy) -> Policy:
    """An actor with the sizes of Reacher or Crawler has its task at hand."""
    sizes = policy.observation_size, policy.action_size
    task = next((task for task in TASKS.values() if task.sizes == sizes), None)
    return tried(policy, Env(id=task.id, name=task.name, num_agents=20)) if task else policy


def tried(policy: Policy, env: Env) -> Policy:
    from ..agents.process import generators_kept, torch_settings

    if not policy.readings:
        return policy
    candidates = {layers: make() for layers, make in policy.readings.items()}
    with generators_kept(), torch_settings(1), scene_for(env, policy, SEED) as scene:
        earned = {layers: _rewards(candidate, scene) for layers, candidate in candidates.items()}
    usual, scores = next(iter(earned)), {layers: float(each.sum()) for layers, each in earned.items()}
    best = max(scores, key=scores.__getitem__)
    # Readings that do about as well cannot be told apart, and the earlier ones are the more common.
    winner = next(layers for layers in scores if not _is_worse(earned[layers], earned[best]))
    has_learnt = not env.task or scores[best] >= LEARNT * env.task.solve_score * STEPS / env.task.life_steps
    winner = winner if has_learnt else usual
    beside = "" if winner == usual else f", and the usual one {scores[usual]:.3g}"
    say(
        f"Taking {shell_argument('layers=' + winner)}. Of {len(scores)} readings on {env.name}, "
        f"it earns {scores[winner]:.3g} in {STEPS} steps{beside}."
    )
    if not has_learnt:
        say("Warning: No reading plays the task. The actor has not learnt it, or needs other layers=.")
    return candidates[winner]


def _rewards(policy: Policy, scene: Scene) -> Array:
    """Return the shares of the mean return, for each agent in each third of the trial."""
    controller, step, rewards = Controller(policy, scene), scene.start(SEED), []
    for _ in range(STEPS):
        step = scene.step(np.nan_to_num(controller.act(step)))
        rewards.append(np.nan_to_num(step.own_reward))
    thirds: Array = np.reshape(rewards, (3, -1, scene.num_agents)).sum(axis=1)
    return thirds.ravel() / scene.num_agents


def _is_worse(rewards: Array, best: Array) -> bool:
    gaps = best - rewards
    return bool(gaps.sum() > max(LEAD * abs(best.sum()), 2 * gaps.std() * len(gaps) ** 0.5))
