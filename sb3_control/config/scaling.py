"""This module holds the settings that follow the task, where a config leaves them null."""

from .schema import Algo, Config
from .tree import Tree

ROLLOUT = 1024
"""So many transitions lie between two rounds of on-policy updates."""
SHORTEST_ROLLOUT = 32
"""With fewer steps of each agent, advantages would see little but the critic's own guess."""
TRANSITIONS_PER_UPDATE = 8
RETURN_STEPS = 3
"""An off-policy return has so many steps, if the buffer holds them for each agent."""
WARM_UP, LONGEST_WARM_UP = 100, 2000
"""Each agent takes the first number of random steps, and all together at most the second."""
ENOUGH_AGENTS = 8
"""With fewer, much of a run's time goes into asking the policy for a handful of actions."""
CONTINUOUS_LAMBDA, DISCRETE_LAMBDA = 0.6, 0.9
"""A long sum of rewards drowns the small effect of noise on a continuous action, but not that of a choice."""


def scaled(config: Config, num_agents: int) -> Tree:
    """Return values for the scaled options that are null, so that learning is alike in any scene."""
    algo, size = config.algo, config.optim.rollout_size
    if algo.off_policy:
        period = algo.train_freq or max(round(TRANSITIONS_PER_UPDATE / num_agents), 1)
        steps, unit = (period, "step") if isinstance(period, int) else period
        updates = round(steps * num_agents / TRANSITIONS_PER_UPDATE) if unit == "step" else -1
        values = {
            "n_steps": max(min(RETURN_STEPS, (algo.buffer_size or 0) // num_agents), 1),
            "train_freq": period,
            "gradient_steps": updates or 1,
            "learning_starts": min(WARM_UP * num_agents, LONGEST_WARM_UP),
        }
    else:
        values = {
            "n_steps": max(round((size or ROLLOUT) / num_agents), 2 if size else SHORTEST_ROLLOUT),
            # Once a task is learnt, advantages are noise. At full scale, that noise wipes out a memory.
            "normalize_advantage": not config.net.memory,
        }
    return _left_open(algo, values)


def for_actions(config: Config, are_continuous: bool) -> Tree:
    """Return values for the options that are null and follow the kind of actions."""
    return _left_open(config.algo, {"gae_lambda": CONTINUOUS_LAMBDA if are_continuous else DISCRETE_LAMBDA})


def _left_open(algo: Algo, values: Tree) -> Tree:
    left_open = {name for name in algo.model_fields_set if getattr(algo, name, 0) is None}
    return {f"algo.{name}": value for name, value in values.items() if name in left_open}
