"""Too little exploration, or too much."""

from ..reading import Case
from ..remedies import less_exploration, more_exploration, suggestion


def no_exploration(case: Case) -> str | None:
    noise = case["actions/noise"]
    if not noise < 0.01 or case.is_climbing:
        return None
    evidence = f"moves an action by {noise:.2g}, on a scale from -1 to 1"
    if "actions/spread" not in case.reading:
        evidence = f"changes {noise:.1%} of the choices"
    return f"Exploration {evidence}. {case.standing} {suggestion(*more_exploration(case.config, noise))}"


def noise_swamps_actions(case: Case) -> str | None:
    noise = case["actions/noise"]
    if not noise > 1.5:
        return None
    return (
        f"Exploration moves an action by {noise:.3g}, on a scale from -1 to 1, which drowns what the policy "
        f"chooses. {suggestion(*less_exploration(case.config, noise))}"
    )


def entropy_swamps_reward(case: Case) -> str | None:
    """A weight that is learnt falls by itself, and so has more leeway."""
    bonus, largest = case.entropy_bonus, case.largest_reward
    leeway = 2 if isinstance(case.config.algo.ent_coef, str) else 0.5
    if not bonus > leeway * largest > 0:
        return None
    return (
        f"Entropy earns {bonus:.3g} a step, and the largest reward has been {largest:.3g}, "
        f"so acting at random pays best. {suggestion(f'algo.ent_coef=auto_{largest / 100:.1g}')}"
    )
