"""This module finds options that have no effect while another setting switches them off."""

from collections.abc import Iterable, Sequence

from ..errors import UserError
from .env import Env
from .fields import Section
from .schema import Config, Schedule
from .tree import within

_Switch = tuple[tuple[str, ...], object, str]
"""A switch has some options, whether they are on, and the setting that would switch them on."""


def check_effective(config: Config, keys: Iterable[str]) -> None:
    """Refuse an option on the command line that another setting switches off."""
    _check(_switches(config), keys)


def check_effective_in_play(env: Env, keys: Iterable[str]) -> None:
    _check(_env_switches(env), keys)


def needed_for(config: Config, key: str) -> str | None:
    """Return the setting that would switch this option on; None if it is on."""
    return _needed(_switches(config), key)


def _check(switches: Sequence[_Switch], keys: Iterable[str]) -> None:
    for key in keys:
        if needed := _needed(switches, key):
            raise UserError(f"{key} has no effect without {needed}.")


def _needed(switches: Sequence[_Switch], key: str) -> str | None:
    return next((needed for dependents, on, needed in switches if within(key, dependents) and not on), None)


def _switches(config: Config) -> Sequence[_Switch]:
    algo = config.algo
    return (
        (("noise.sigma", "noise.schedule"), config.noise.kind != "none", "noise.kind=gaussian or ou"),
        (("noise.theta",), config.noise.kind == "ou", "noise.kind=ou"),
        (
            ("replay.alpha", "replay.beta", "replay.beta_steps"),
            config.replay.prioritized,
            "replay.prioritized=true",
        ),
        (("net.norm_in", "net.norm_layers", "net.norm_position"), config.net.norm != "none", "a net.norm"),
        (("net.target_statistics",), config.net.norm == "batch", "net.norm=batch"),
        (("net.sequence_length", "optim.count_padding"), config.net.memory, "net.memory"),
        (
            _settings_of("selfplay", config.selfplay, "enabled"),
            config.selfplay.enabled,
            "selfplay.enabled=true",
        ),
        (("optim.entropy_schedule",), not algo.off_policy and algo.ent_coef, "algo.ent_coef, on-policy"),
        (("optim.gamma_schedule", "optim.lambda_schedule"), not algo.off_policy, "an on-policy algorithm"),
        (("noise.color_steps", "noise.color_until_paid"), config.noise.color, "noise.color"),
        (("optim.clip_schedule",), algo.clip_range, "algo=ppo"),
        (("optim.target_kl",), algo.clip_range or not config.optim.target_kl, "algo=ppo"),
        (
            ("optim.rollout_size", "optim.time_horizon", "optim.normalize_rollout", "optim.critic_lambda"),
            not algo.off_policy,
            "an on-policy algorithm",
        ),
        (("optim.steps_per_update",), algo.off_policy, "an off-policy algorithm"),
        (
            ("optim.update_factor",),
            algo.off_policy or algo.n_epochs or config.optim.update_factor == 1,
            "algo=ppo, or an off-policy algorithm",
        ),
        (
            ("net.scale_actions",),
            not (algo.off_policy and not config.net.scale_actions),
            "an on-policy algorithm",
        ),
        (("noise.color",), not (algo.use_sde and config.noise.color), "algo.use_sde=false"),
        *_reward_switches(config),
        (("net.last_layer_bound",), config.net.init == "fan_in", "net.init=fan_in"),
        (("normalize.clip",), config.normalize.obs or config.normalize.reward, "normalize.obs or .reward"),
        (
            ("reward_scale",),
            config.reward_scale == 1 or not config.normalize.reward,
            "normalize.reward=false",
        ),
        (("normalize.return_spread",), config.normalize.reward, "normalize.reward=true"),
        (("algo.sde_sample_freq", "algo.use_sde_at_warmup"), algo.use_sde, "algo.use_sde=true"),
        (("algo.policy_kwargs.log_std_init",), algo.use_sde or not algo.off_policy, "algo.use_sde=true"),
        (("algo.target_entropy",), isinstance(algo.ent_coef, str), "algo.ent_coef=auto"),
        (("algo.rms_prop_eps",), algo.use_rms_prop, "algo.use_rms_prop=true"),
        (("eval.episodes", "eval.seed", "eval.choose_best"), config.eval.every, "eval.every"),
        (("init_checkpoint",), config.init_from, "init_from"),
        (("wandb.video",), config.wandb.video is not True or config.wandb.mode != "disabled", "W&B"),
        (("wandb.video",), config.wandb.video is not True or config.env.id, "a task that can be drawn"),
        (("env.overlap",), algo.off_policy or not config.env.overlap, "an off-policy algorithm"),
        *_env_switches(config.env),
        (
            ("optim.actor_weight_decay",),
            algo.name != "trpo" or not config.optim.actor_weight_decay,
            "another algo",
        ),
        (("optim.saturation_penalty",), algo.info.needs_noise, "algo=ddpg, td3 or d4pg"),
        (("optim.plateau.share",), config.optim.plateau.score is not None, "optim.plateau.score"),
        *(
            (
                (f"{name}.final", f"{name}.steps"),
                schedule.kind != "constant",
                f"{name}.kind=linear or exponential",
            )
            for name, schedule in schedules(config).items()
        ),
    )


def _reward_switches(config: Config) -> Sequence[_Switch]:
    curiosity, imitation = config.curiosity, config.imitation
    is_curious = curiosity.icm or curiosity.rnd
    cloning = ("cloning_steps", "cloning_epochs", "cloning_samples", "batch_size")
    gail = ("gail_demos", "gail_actions", "net_arch", "learning_rate")
    return [
        (("curiosity.net_arch", "curiosity.learning_rate"), is_curious, "curiosity.icm or curiosity.rnd"),
        (("imitation.cloning",), imitation.demos or not imitation.cloning, "imitation.demos"),
        (
            tuple(f"imitation.{name}" for name in cloning),
            imitation.demos and imitation.cloning,
            "imitation.demos and cloning",
        ),
        (tuple(f"imitation.{name}" for name in gail), imitation.gail, "imitation.gail"),
        (
            ("imitation.demos",),
            imitation.cloning or imitation.gail or not imitation.demos,
            "imitation.cloning or .gail",
        ),
    ]


def _settings_of(name: str, section: Section, switch: str) -> tuple[str, ...]:
    return tuple(f"{name}.{key}" for key in type(section).model_fields if key != switch)


def _env_switches(env: Env) -> Sequence[_Switch]:
    return [
        (("env.timeout", "env.group_reward"), env.backend == "Unity", "a Unity player"),
        (("env.action_masks",), env.action_masks or env.backend == "gymnasium", "a Gymnasium task"),
        (("env.max_restarts",), env.executable or not env.max_restarts, "env.executable"),
        (("env.headless",), env.executable or not env.headless, "env.executable"),
    ]


def schedules(config: Config) -> dict[str, Schedule]:
    own = {f"optim.{name}": value for name, value in config.optim if isinstance(value, Schedule)}
    return own | {"noise.schedule": config.noise.schedule}
