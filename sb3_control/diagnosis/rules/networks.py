"""These rules find faults of the actor and the critic."""

from ..reading import RunFigures
from ..remedies import USUAL_RATE, rate, steadier, steadier_network, suggestion, unusual


def updates_too_large(run: RunFigures) -> str | None:
    kl, clipped = run["train/approx_kl"], run["train/clip_fraction"]
    if not kl > 1:
        return None
    return (
        f"An update moves the policy by a KL divergence of {kl:.3g}, where 0.01 to 0.2 is usual, "
        f"and {clipped:.0%} of its samples are clipped. {suggestion(*steadier(run.config))}"
    )


def exploding_values(run: RunFigures) -> str | None:
    config, predicted, returned = run.config, run["value/predicted"], run["value/returned"]
    horizon = 1 / max(1 - (config.algo.gamma or 0), 1e-3)
    most = (run.largest_reward + run.entropy_bonus) * horizon
    usual = abs(returned) + run["value/returned_spread"] + run.largest_reward
    if abs(predicted) > 1.5 * most + 1:
        truth = f"no return can be larger than {most:.4g} in size"
    elif abs(predicted) > 10 * usual + run.entropy_bonus * horizon + 1:
        truth = f"the returns that follow average {returned:.3g}"
    else:
        return None
    bounded = ["net.norm=layer"] if config.net.norm == "none" else []
    return (
        f"The critic predicts {predicted:.4g}, but {truth}. "
        f"{suggestion(*[*unusual(config), *bounded] or steadier_network(config, 'critic'))}"
    )


def flat_critic(run: RunFigures) -> str | None:
    predicted, returned = run["value/predicted_spread"], run["value/returned_spread"]
    if not (run["updates"] > 0 and predicted < returned / 1000):
        return None
    return (
        f"The critic gives every step the same value: its predictions spread by {predicted:.2g}, and the "
        f"returns that follow by {returned:.2g}. {suggestion(*steadier_network(run.config, 'critic'))}"
    )


def dead_units(run: RunFigures) -> str | None:
    for role, widths in zip(("actor", "critic"), run.config.widths, strict=True):
        # Weight decay silences the units that are not needed.
        most = 0.97 if getattr(run.config.optim, f"{role}_weight_decay") else 0.85
        for number, width in enumerate(widths, start=1):
            dead = run[f"dead/{role}_{number}"]
            if dead >= most and not (role == "critic" and flat_critic(run)):
                return (
                    f"Only {round((1 - dead) * width)} of the {width} units in the {role}'s layer {number} "
                    f"respond to their input. {suggestion(*steadier_network(run.config, role))}"
                )
    return None


def saturated_actions(run: RunFigures) -> str | None:
    """Slow recipes pass through this too, so it waits until the updates have had room to undo it."""
    share, travel = run["actions/at_bounds"], rate(run.config) * run["updates"]
    is_hopeless = rate(run.config) > 2 * USUAL_RATE or run["actions/spread"] < 1e-4
    if not (share >= 0.98 and travel >= (25 if is_hopeless else 100)) or run.is_climbing:
        return None
    return (
        f"{share:.1%} of the actions sit at their bounds, where hardly any gradient reaches the actor, after "
        f"{run['updates']:,.0f} updates at a rate of {rate(run.config):g}. "
        f"{suggestion(*steadier(run.config))}"
    )
