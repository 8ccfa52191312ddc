"""This module makes a checked ``Config`` from composed values, or from another ``Config``."""

import re
from collections.abc import Collection

from ..errors import UserError, refuse
from . import overrides
from .code import named_code
from .fields import Role, Tree, flatten, merged, validate, within
from .schema import Algo, Config, has_role, option_keys, plain
from .validation import problems

# MERGED: This module holds the settings that follow the task, where a config leaves them null.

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


# MERGED: This module makes a checked ``Config`` from composed values, or from another ``Config``.

_YIELDING: dict[str, tuple[object, tuple[str, ...]]] = {
    "optim.gamma_schedule.kind": ("constant", ("algo.gamma",)),
    "optim.lambda_schedule.kind": ("constant", ("algo.gae_lambda",)),
    "optim.critic_lambda": (None, ("algo.gae_lambda",)),
}
"""A recipe's option takes this value if one of those is typed, which it would otherwise change."""


def parse(values: Tree) -> Config:
    """Check types, limits and combinations. Resolve ``features=auto`` and what scales with the agents."""
    config = validate(Config, values)
    is_known = config.env.num_agents or not (config.env.backend == "Unity" or config.env.is_function)
    if is_known and (settings := scaled(config, config.env.all_agents)):
        config = validate(Config, merged(values, settings))
    if config.features == "auto":
        config = config.model_copy(update={"features": "derived" if config.env.has_features else "raw"})
    refuse(problems(config))
    return config


def yielding_to(values: Tree, typed: Collection[str]) -> Tree:
    """Return ``values`` without those choices of a file that would undo what the user has typed."""
    options = flatten(values)
    changes = {key: value for key, value in yielded(typed).items() if options.get(key, value) != value}
    return _with_one_critic(merged(values, changes), typed)


def yielded(typed: Collection[str]) -> Tree:
    """Return the values that options take because these others are typed."""
    return {
        key: value
        for key, (value, rivals) in _YIELDING.items()
        if key not in typed and any(rival in typed for rival in rivals)
    }


def _with_one_critic(values: Tree, typed: Collection[str]) -> Tree:
    """A critic in a typed ``net_arch`` takes the place of a file's ``net.critic_arch``."""
    options = flatten(values)
    has_own = any(options.get(f"{overrides.NET_ARCH}.{name}") is not None for name in ("qf", "vf"))
    if not has_own or options.get("net.critic_arch") is None:
        return values
    if "net.critic_arch" not in typed and any(within(key, (overrides.NET_ARCH,)) for key in typed):
        return merged(values, {"net.critic_arch": None})
    raise UserError(f"Give the critic's widths once: in {overrides.NET_ARCH}, or as net.critic_arch.")


def changed(config: Config, changes: Tree) -> Config:
    """Return ``config`` with values set at dotted keys."""
    return parse(merged(plain(config), changes))


def resumed(saved: Config, changes: Tree) -> Config:
    """Return a saved run's config with the changes that leave it the same run."""
    values = merged(
        plain(saved), {key: value for key, value in changes.items() if not _open(saved, key, value)}
    )
    config = validate(Config, values)
    before, after = flatten(plain(saved)), flatten(plain(config))
    fixed = [
        key
        for key in after | before
        if after.get(key) != before.get(key)
        and not has_role(re.sub(r"^behaviors\.[^.]+\.", "", key), Role.RESUMABLE)
    ]
    if config.env.backend != saved.env.backend:
        fixed.append("env.executable")
    if fixed:
        listed = ", ".join(f"{key}={before.get(key)}" for key in fixed[:5])
        raise UserError(
            f"The run has {listed}, which resuming cannot change. "
            "Use init_from=DIR to start a new run from its weights."
        )
    return parse(values)


def _open(saved: Config, key: str, value: object) -> bool:
    """Return whether this value leaves open what the run settled when it began."""
    if key == "features":  # A wrapper may have ruled out the derived ones.
        return value == "auto" or (value == "derived" and bool(saved.env.wrappers))
    return key == "recipe" or (
        key in ("algo.policy_kwargs.net_arch", *option_keys(Role.SCALED)) and value is None
    )


# MERGED: Each behavior of a Unity scene has the run's settings, and over them its own.

_OWN = (
    *("algo", "net", "optim", "noise", "replay", "normalize", "selfplay", "checkpoint"),
    *("reward_scale", "task_reward", "curiosity", "imitation"),
    *(
        "init_from",
        "init_checkpoint",
        "episodes",
        "max_env_steps",
        "env.solve_score",
        "env.solve_window",
        "env.recent_lives",
    ),
)


def for_behavior(config: Config, name: str) -> Config:
    """An ``algo`` with a ``_target_`` replaces the run's, since another algorithm has other arguments."""
    values, own = plain(config), flatten(config.behaviors.get(name, {}))
    if shared := [key for key in own if not within(key, _OWN)]:
        raise UserError(f"behaviors.{name}.{shared[0]} cannot be set: all behaviors share {shared[0]}.")
    if code := named_code(own):
        raise UserError(f"behaviors.{name}.{next(iter(code))} names code, which only the whole run can.")
    if "algo._target_" in own:
        values["algo"] = {}
    try:
        return parse(merged(values, own | {"behaviors": {}}))
    except UserError as error:
        raise UserError(f"For the behavior {name}: {error}") from None


def all_configs(config: Config) -> list[Config]:
    return [config, *(for_behavior(config, name) for name in config.behaviors)]
