"""These rules find too little exploration, or too much."""

from ..reading import RunFigures
from ..remedies import less_exploration, more_exploration, suggestion


def no_exploration(run: RunFigures) -> str | None:
    noise = run["actions/noise"]
    if not noise < 0.01 or run.is_climbing:
        return None
    effect = f"moves an action by {noise:.2g}, on a scale from -1 to 1"
    if "actions/spread" not in run.reading:
        effect = f"changes {noise:.1%} of the choices"
    return f"Exploration {effect}. {run.standing} {suggestion(*more_exploration(run.config, noise))}"


def noise_swamps_actions(run: RunFigures) -> str | None:
    noise = run["actions/noise"]
    if not noise > 1.5:
        return None
    return (
        f"Exploration moves an action by {noise:.3g}, on a scale from -1 to 1, which drowns what the policy "
        f"chooses. {suggestion(*less_exploration(run.config, noise))}"
    )


def entropy_swamps_reward(run: RunFigures) -> str | None:
    """A weight that is learnt falls by itself, and so has more leeway."""
    bonus, largest = run.entropy_bonus, run.largest_reward
    leeway = 2 if isinstance(run.config.algo.ent_coef, str) else 0.5
    if not bonus > leeway * largest > 0:
        return None
    return (
        f"Entropy earns {bonus:.3g} a step, and the largest reward has been {largest:.3g}, "
        f"so acting at random pays best. {suggestion(f'algo.ent_coef=auto_{largest / 100:.1g}')}"
    )
