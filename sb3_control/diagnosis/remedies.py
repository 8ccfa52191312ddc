"""This module holds the overrides that findings suggest, each for a given config."""

import math

from ..config.schema import Config

USUAL_RATE = 1e-3


def suggestion(*overrides: str) -> str:
    return f"Try {' '.join(dict.fromkeys(overrides))}"


def rate(config: Config) -> float:
    return config.algo.learning_rate or USUAL_RATE


def unusual(config: Config) -> list[str]:
    """Return usual values for those settings that are far from any, and make learning unstable."""
    algo, optim = config.algo, config.optim
    gamma = 0.99 if algo.gamma is None else algo.gamma
    suspects = {
        "optim.schedule.final=0.1": optim.schedule.kind != "constant" and optim.schedule.final > 1,
        f"algo.learning_rate={USUAL_RATE / 2:g}": rate(config) > 2 * USUAL_RATE,
        f"optim.critic_learning_rate={USUAL_RATE:g}": (optim.critic_learning_rate or 0) > 5 * USUAL_RATE,
        "optim.actor_weight_decay=0": optim.actor_weight_decay > 1e-3,
        "optim.critic_weight_decay=0": optim.critic_weight_decay > 1e-3,
        "algo.gamma=0.95": not 0.5 <= gamma < 0.999,
        "algo.tau=0.02": not 1e-4 <= (algo.tau or 0.02) <= 0.2,
        "algo.batch_size=128": (algo.batch_size or 128) < 16,
        "algo.buffer_size=200000": (algo.buffer_size or math.inf) < 5000,
        "algo.n_epochs=5": (algo.n_epochs or 5) > 30,
        "algo.clip_range=0.2": not 0.01 <= (algo.clip_range or 0.2) <= 0.5,
    }
    return [override for override, is_far in suspects.items() if is_far]


def steadier(config: Config) -> list[str]:
    return unusual(config) or [f"algo.learning_rate={rate(config) / 3:.2g}"]


def steadier_network(config: Config, role: str) -> list[str]:
    """If no setting is far off: no decay, units that cannot die, or a lower rate for that network."""
    if far := unusual(config):
        return far
    if getattr(config.optim, f"{role}_weight_decay"):
        return [f"optim.{role}_weight_decay=0"]
    if (config.net.activation or ("relu" if config.algo.off_policy else "tanh")) == "relu":
        return ["net.activation=leaky_relu"]
    if role == "actor":
        return steadier(config)
    return [f"optim.critic_learning_rate={(config.optim.critic_learning_rate or rate(config)) / 3:.2g}"]


def log_std_for(config: Config, noise: float) -> str:
    """Return the override for an on-policy algorithm whose actions have this noise now."""
    log_std = (config.algo.policy_kwargs.log_std_init or 0) + math.log(0.6 / max(noise, 1e-30))
    return f"algo.policy_kwargs.log_std_init={log_std:.1f}"


def more_exploration(config: Config, noise: float) -> list[str]:
    algo = config.algo
    if not algo.off_policy:
        began_narrow = (algo.policy_kwargs.log_std_init or 0) < -3
        return [log_std_for(config, noise)] if began_narrow else unusual(config) or ["algo.ent_coef=0.01"]
    if algo.ent_coef is not None:
        return ["algo.ent_coef=auto_0.01", "algo.target_entropy=auto"]
    if config.noise.kind == "none":
        return ["noise.kind=gaussian", "noise.sigma=0.5"]
    if config.noise.sigma >= 0.1:
        return ["noise.schedule.kind=constant"]
    return [f"noise.sigma={0.2 if config.noise.kind == 'ou' else 0.5}"]


def less_exploration(config: Config, noise: float) -> list[str]:
    algo = config.algo
    if algo.off_policy:
        return ["noise.kind=gaussian", "noise.sigma=0.5"]
    if (algo.policy_kwargs.log_std_init or 0) > 0:
        return [log_std_for(config, noise)]
    return unusual(config) or ["algo.ent_coef=0" if algo.ent_coef else log_std_for(config, noise)]


def rewards_near_one(config: Config, largest: float) -> list[str]:
    if config.normalize.reward:
        return ["reward_scale=1", "normalize.return_spread=1"]
    return [f"reward_scale={config.reward_scale / largest:.2g}"]


def further_sight(config: Config) -> list[str]:
    """A run that has settled for too little either does not look far enough ahead, or has not explored."""
    horizon = config.optim.gamma_schedule
    if (1 - (config.algo.gamma or 0.99)) * horizon.factor(horizon.steps) > 0.002:
        return ["algo.gamma=0.999", *([] if config.algo.off_policy else ["algo.gae_lambda=0.95"])]
    return ["curiosity.rnd=0.001", f"seed={config.seed + 1}"]
