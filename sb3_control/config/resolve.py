"""This module makes a checked ``Config`` from composed values, or from another ``Config``."""

import re
from collections.abc import Collection

from ..errors import UserError, refuse
from . import net_arch
from .checks import problems
from .roles import Role
from .scaling import scaled
from .schema import Config, has_role, option_keys, plain
from .tree import Tree, flatten, merged, validate, within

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
    has_own = any(options.get(f"{net_arch.KEY}.{name}") is not None for name in ("qf", "vf"))
    if not has_own or options.get("net.critic_arch") is None:
        return values
    if "net.critic_arch" not in typed and any(within(key, (net_arch.KEY,)) for key in typed):
        return merged(values, {"net.critic_arch": None})
    raise UserError(f"Give the critic's widths once: in {net_arch.KEY}, or as net.critic_arch.")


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
