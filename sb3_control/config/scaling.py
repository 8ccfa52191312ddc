"""The settings that follow the number of agents, where a config leaves them null."""

from .schema import Algo
from .tree import Tree

SCALED = ("algo.n_steps", "algo.train_freq", "algo.gradient_steps", "algo.learning_starts")
ROLLOUT = 1024
"""Transitions between two rounds of on-policy updates."""
SHORTEST_ROLLOUT = 32
"""Steps of each agent, below which advantages would see little but the critic's own guess."""
TRANSITIONS_PER_UPDATE = 8
RETURN_STEPS = 3
"""Of an off-policy return, if the buffer holds so many for each agent."""
WARM_UP, LONGEST_WARM_UP = 100, 2000
"""Steps with random actions: of each agent, and of all together."""
ENOUGH_AGENTS = 8
"""With fewer, much of a run's time goes into asking the policy for a handful of actions."""


def scaled(algo: Algo, num_agents: int) -> Tree:
    """Values for those of ``SCALED`` that are null. Learning then goes alike per transition in any scene."""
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
        values = {"n_steps": max(round(ROLLOUT / num_agents), SHORTEST_ROLLOUT)}
    left_open = {name for name in algo.model_fields_set if getattr(algo, name, 0) is None}
    return {f"algo.{name}": value for name, value in values.items() if name in left_open}
