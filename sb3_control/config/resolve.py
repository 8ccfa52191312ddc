"""Build a validated ``Config`` from composed values or from another ``Config``.

Options that are left null are derived from the env here, too.
"""

import re
from collections.abc import Collection

from ..errors import UserError, refuse
from ..wrappers import AgentSpec
from .code import find_code
from .fields import Role, Tree, flatten, is_under, merge, validate
from .overrides import NET_ARCH
from .schema import Algo, Config, has_role, option_keys, to_dict
from .validation import find_problems

ROLLOUT_SIZE = 1024
"""Default number of transitions in an on-policy rollout."""
MIN_ROLLOUT_STEPS = 32
"""Minimum steps per agent in a rollout. With fewer, advantages would mostly be the critic's own estimate."""
TRANSITIONS_PER_UPDATE = 8
RETURN_STEPS = 3
"""Steps of an off-policy n-step return, if the buffer holds that many for each agent."""
WARM_UP, MAX_WARM_UP = 100, 2000
"""Random steps before learning starts: per agent, and at most over all agents."""
ENOUGH_AGENTS = 8
"""Number of agents below which much of a run's time goes into inference on tiny batches."""
SHORT_LAMBDA, LONG_LAMBDA = 0.6, 0.9
"""GAE lambda. Long returns are too noisy for a continuous action, or for learning to read a Unity camera."""
_YIELDING = {
    "optim.gamma_schedule.kind": ("constant", "algo.gamma"),
    "optim.lambda_schedule.kind": ("constant", "algo.gae_lambda"),
    "optim.critic_lambda": (None, "algo.gae_lambda"),
    "optim.steps_per_update": (None, "algo.gradient_steps"),
    "optim.update_schedule.kind": ("constant", "algo.gradient_steps"),
    "replay.optimistic": (False, "algo.n_steps"),
    "noise.epsilon_steps": (None, "algo.exploration_fraction"),
}
"""Recipe options that would alter a typed option: the neutral value of each, and the option it yields to."""
_PER_BEHAVIOR = (
    *("algo", "net", "optim", "noise", "replay", "normalize", "selfplay", "checkpoint"),
    *("reward_scale", "task_reward", "curiosity", "imitation", "init_from", "init_checkpoint"),
    *("episodes", "max_env_steps", "env.solve_score", "env.solve_window", "env.recent_lives"),
)
"""Options and sections that a Unity behavior can set for itself."""


def autoscale(config: Config, num_agents: int) -> Tree:
    """Return values for the null scaled options, so that learning is similar for any number of agents."""
    # Once an env is learned, advantages are noise. Normalized, it erases what an LSTM has learned.
    on_policy = {} if config.algo.off_policy else {"normalize_advantage": not config.net.memory}
    return _fill_nulls(config.algo, _scale(config, num_agents, config.algo.train_freq) | on_policy)


def _scale(config: Config, num_agents: int, train_freq: int | tuple[int, str] | None) -> Tree:
    """Return the algorithm's arguments that depend on the number of agents."""
    algo, size = config.algo, config.optim.rollout_size
    if not algo.off_policy:
        return {"n_steps": max(round((size or ROLLOUT_SIZE) / num_agents), 2 if size else MIN_ROLLOUT_STEPS)}
    period = train_freq or max(round(TRANSITIONS_PER_UPDATE / num_agents), 1)
    steps, unit = (period, "step") if isinstance(period, int) else period
    updates = round(steps * num_agents / TRANSITIONS_PER_UPDATE) if unit == "step" else -1
    return_steps = 1 if config.has_own_buffer else RETURN_STEPS
    return {
        "n_steps": max(min(return_steps, (algo.buffer_size or 0) // num_agents), 1),
        "train_freq": period,
        "gradient_steps": updates or 1,
        "learning_starts": min(WARM_UP * num_agents, MAX_WARM_UP),
    }


def find_scaled(config: Config, num_agents: int, env_steps: int = 0) -> Tree:
    """Return null for each option that has the value that ``autoscale`` gives for this number of agents.

    :param env_steps: the run's progress. A warm-up that is over must not begin again
    """
    algo = config.algo
    is_scaled = algo.train_freq == _scale(config, num_agents, None).get("train_freq")
    values = _scale(config, num_agents, None if is_scaled else algo.train_freq)
    if env_steps >= (algo.learning_starts or 0):
        values.pop("learning_starts", None)
    return {f"algo.{name}": None for name, value in values.items() if getattr(algo, name) == value}


def rescale(config: Config, before: int, after: int, env_steps: int) -> Config:
    """Return ``config`` with the options that were scaled to ``before`` agents scaled to ``after``."""
    config = set_options(config, find_scaled(config, before, env_steps))
    return set_options(config, autoscale(config, after))


def derive_from_spec(config: Config, spec: AgentSpec) -> Tree:
    """Return values for the null options that depend on the env's actions and sensors."""
    is_short = spec.continuous or (spec.images and spec.sensor_shapes)
    values = {"gae_lambda": SHORT_LAMBDA if is_short else LONG_LAMBDA, "target_entropy": -spec.continuous / 2}
    return _fill_nulls(config.algo, values)


def _fill_nulls(algo: Algo, values: Tree) -> Tree:
    """Keep the values whose option the algorithm's config sets to null, by dotted key."""
    nulls = {name for name in algo.model_fields_set if getattr(algo, name, 0) is None}
    return {f"algo.{name}": value for name, value in values.items() if name in nulls}


def parse(values: Tree) -> Config:
    """Check types, limits and combinations. Resolve ``features=auto`` and what scales with the agents."""
    config = validate(Config, values)
    env = config.env
    is_known = env.id and (env.num_agents or not (env.backend == "Unity" or env.is_function))
    if is_known and (settings := autoscale(config, config.env.all_agents)):
        config = validate(Config, merge(values, settings))
    if config.features == "auto":
        config = config.model_copy(update={"features": "derived" if config.env.has_features else "raw"})
    refuse(find_problems(config))
    return config


def prefer_typed(values: Tree, typed: Collection[str]) -> Tree:
    """Return ``values`` without the settings of files that would alter what the user has typed."""
    options = flatten(values)
    changes = {key: value for key, value in neutralize(typed).items() if options.get(key, value) != value}
    if str(options.get("recipe")).startswith("general/"):
        changes |= {key: value for key, value in _adapt_normalizer(options).items() if key not in typed}
    return _choose_critic_arch(merge(values, changes), typed)


def _adapt_normalizer(options: Tree) -> Tree:
    """Return the changes to a general recipe's normalization that the user's other choices call for."""
    # With hindsight replay, returns hardly vary until a goal is reached.
    changes: Tree = {"normalize.reward": False} if options.get("replay.her") else {}
    classes = ("net.extractor", "algo.policy_kwargs.features_extractor_class")
    has_own = any(value for key, value in options.items() if is_under(key, classes))
    if options["normalize.obs"] and (has_own or "." in str(options.get("algo.policy"))):
        changes["normalize.obs"] = None  # It depends on the env's spaces.
    return changes


def neutralize(typed: Collection[str]) -> Tree:
    """Return the neutral values of the recipe options that would alter the ``typed`` ones."""
    untyped = {key: pair for key, pair in _YIELDING.items() if not is_under(key, tuple(typed))}
    return {key: value for key, (value, other) in untyped.items() if other in typed}


def _choose_critic_arch(values: Tree, typed: Collection[str]) -> Tree:
    """Let a critic in a typed ``net_arch`` replace a file's ``net.critic_arch``, or refuse to have both."""
    options = flatten(values)
    has_own = any(options.get(f"{NET_ARCH}.{name}") is not None for name in ("qf", "vf"))
    if not has_own or options.get("net.critic_arch") is None:
        return values
    if "net.critic_arch" not in typed and any(is_under(key, (NET_ARCH,)) for key in typed):
        return merge(values, {"net.critic_arch": None})
    raise UserError(f"Give the critic's widths once: in {NET_ARCH}, or as net.critic_arch.")


def set_options(config: Config, changes: Tree) -> Config:
    """Return a validated copy of ``config`` with values set at dotted keys."""
    return parse(merge(to_dict(config), changes))


def resume_config(saved: Config, changes: Tree) -> Config:
    """Return a saved run's config with ``changes`` applied. Refuse those that resuming cannot change."""
    changes = {key: value for key, value in changes.items() if not _is_placeholder(saved, key, value)}
    values = merge(to_dict(saved), changes)
    config = validate(Config, values)
    before, after = flatten(to_dict(saved)), flatten(to_dict(config))
    edited = [key for key in after | before if after.get(key) != before.get(key)]
    fixed = [key for key in edited if not has_role(re.sub(r"^behaviors\.[^.]+\.", "", key), Role.RESUMABLE)]
    # The number of agents is part of a built-in env's solve rule.
    free = ("env.players", "env.num_areas", "env.editor", *(() if saved.env.builtin else ("env.num_agents",)))
    fixed = [key for key in fixed if key not in free and (key != "env.behavior" or saved.env.behavior)]
    if config.env.backend != saved.env.backend:
        fixed.append("env.executable")
    if fixed:
        listed = ", ".join(f"{key}={before.get(key)}" for key in fixed[:5])
        raise UserError(
            f"The run has {listed}, which resuming cannot change. "
            "Use init_from=DIR to start a new run from its weights."
        )
    return parse(values)


def _is_placeholder(saved: Config, key: str, value: object) -> bool:
    """Return whether a value is a placeholder for something that the run resolved when it began."""
    if key == "features":  # A wrapper may have ruled out the derived ones.
        return value == "auto" or (value == "derived" and bool(saved.env.wrappers))
    return key == "recipe" or (value is None and key in (NET_ARCH, *option_keys(Role.DERIVED)))


def for_behavior(config: Config, name: str) -> Config:
    """Return the config of one Unity behavior: the run's settings, overridden by the behavior's own.

    An ``algo`` with a ``_target_`` replaces the run's, since another algorithm takes other arguments.
    """
    values, own = to_dict(config), flatten(config.behaviors.get(name, {}))
    if shared := [key for key in own if not is_under(key, _PER_BEHAVIOR)]:
        raise UserError(f"behaviors.{name}.{shared[0]} cannot be set: all behaviors share {shared[0]}.")
    if code := find_code(own):
        raise UserError(f"behaviors.{name}.{next(iter(code))} names code, which only the whole run can.")
    if "algo._target_" in own:
        values["algo"] = {}
    try:
        return parse(merge(values, own | {"behaviors": {}}))
    except UserError as error:
        raise UserError(f"For the behavior {name}: {error}") from None


def list_configs(config: Config) -> list[Config]:
    """Return the run's config, followed by that of each behavior with its own settings."""
    return [config, *(for_behavior(config, name) for name in config.behaviors)]
