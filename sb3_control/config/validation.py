"""These checks find settings that are each valid, but do not go together."""

import math
from collections.abc import Iterable, Iterator, Sequence

from ..errors import UserError
from .env import Env
from .fields import Role, Section, flatten, keys_of, within
from .schema import Config, Schedule, Widths, has_role, plain

# MERGED: This module finds options that have no effect while another setting switches them off.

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


# MERGED: These checks find settings that are each valid, but do not go together.

_OURS = {
    "seed": "seed",
    "device": "device",
    "env": "env",
    "verbose": "console",
    "stats_window_size": "env.solve_window",
    "tensorboard_log": "tensorboard=true",
    "action_noise": "noise",
    "replay_buffer_class": "replay",
    "replay_buffer_kwargs": "replay",
    "optimize_memory_usage": "algo.buffer_size",
    "rollout_buffer_class": "algo.n_steps",
    "policy_kwargs.activation_fn": "net.activation",
    "policy_kwargs.optimizer_class": "optim",
    "policy_kwargs.optimizer_kwargs.weight_decay": "optim.actor_weight_decay and optim.critic_weight_decay",
    "policy_kwargs.features_extractor_class": "net.extractor",
}


def problems(config: Config) -> list[str]:
    return [
        *env_problems(config.env),
        *_algo_problems(config),
        *_net_problems(config),
        *_self_play_problems(config),
        *_imitation_problems(config),
    ]


def env_problems(env: Env) -> Iterator[str]:
    if env.backend == "Unity" and env.id and not env.builtin:
        yield f"{env.id} does not run in a Unity player. Use env=unity for any build."
    if env.backend != "Unity" and env.id is None:
        needed = "env.id=ID" if env.name == "gym" else "env.executable=PATH or env.editor=true"
        yield f"env={env.name} needs {needed}."
    if env.executable and env.editor:
        yield "Give env.executable or env.editor, not both."
    if env.backend != "Unity":
        for name in keys_of(Env, Role.PLAYER):
            if getattr(env, name) != getattr(Env(), name):
                yield f"env.{name} is for a Unity player: give env.executable too."
    if (env.goal_size, env.goal_speed) != (None, None) and not (env.builtin and env.builtin.parameters):
        yield "env.goal_size and env.goal_speed are Reacher's."
    if env.reset_parameters and env.backend == "built-in":
        yield "env.reset_parameters is for a Unity player or a Gymnasium task. Reacher has env.goal_size."
    if env.lessons and env.curriculum:
        yield "Give env.lessons or env.curriculum, not both."
    if env.arguments and env.editor:
        yield "env.arguments is for a build, and not for the Editor."
    if env.workers > 1 and env.backend != "gymnasium":
        yield "env.workers is for a Gymnasium task. A Unity build has env.players."
    elif env.workers > env.all_agents:
        yield f"env.workers={env.workers} needs as many copies: set env.num_agents={8 * env.workers}."
    if env.players > 1 and env.editor:
        yield "The Editor is one player: env.players needs a build, as env.executable=PATH."
    if env.port and env.port + env.players > 65536:
        yield f"env.port={env.port} leaves no room for the ports of {env.players} players."
    yield from _curriculum_problems(env)
    if env.kwargs and env.backend != "gymnasium":
        yield "env.kwargs is for other Gymnasium tasks; a player takes env.reset_parameters."
    yield from _limit_problems(env)


def _limit_problems(env: Env) -> Iterator[str]:
    steps, own = env.max_episode_steps, env.own_time_limit
    if not steps:
        return
    if env.builtin and steps > env.builtin.time_limit:
        yield f"env.max_episode_steps can only shorten the {own} steps of a life in {env.builtin.name}."
    if own and steps > own and env.kwargs.get("max_episode_steps"):
        yield f"env.kwargs.max_episode_steps={own} would end lives before env.max_episode_steps={steps}."


def check_solve_rule(env: Env) -> None:
    """Check a new run only, since whether a task's own limit is known depends on what has been imported."""
    if (env.solve_score or 0) < 0 and (env.max_episode_steps or math.inf) < (env.own_time_limit or 0):
        raise UserError(
            "Shorter lives would make a negative env.solve_score easier. Set env.solve_score=null too."
        )


def _curriculum_problems(env: Env) -> Iterator[str]:
    known = env.builtin.parameters if env.builtin else ()
    if env.curriculum and env.backend == "built-in" and not known:
        yield "env.curriculum needs a task with parameters, and this simulator has none."
        return
    for number, stage in enumerate(env.curriculum, start=1):
        where = f"Stage {number} of env.curriculum"
        if stage.until is None and number < len(env.curriculum):
            yield f"{where} needs the score that ends it, as until: 20."
        for name, value in (stage.model_extra or {}).items():
            if env.backend == "built-in" and name not in known:
                yield f"{where} sets {name}, but the task has {' and '.join(known)}."
            if known and name == "goal_size" and (value[0] if isinstance(value, tuple) else value) <= 0:
                yield f"{where} needs a goal_size above 0."


def _algo_problems(config: Config) -> Iterator[str]:
    algo, name = config.algo, config.algo.name.upper()
    given = flatten(plain(config)["algo"])
    for key, ours in _OURS.items():
        if any(within(other, (key,)) for other in given):
            yield f"algo.{key} is not passed on to SB3. Use {ours}."
    for key, value in given.items():
        if value is None and not has_role(f"algo.{key}", Role.NULLABLE | Role.SCALED) and "." not in key:
            yield f"algo.{key} needs a value."
    if config.behaviors and config.env.backend != "Unity":
        yield "behaviors is for a Unity player: give env.executable too."
    if config.eval.every and config.env.editor:
        yield "eval.every needs a second player, and the Editor is one. Use a build, as env.executable=PATH."
    if config.features == "derived" and not config.env.has_features:
        yield "features=derived exists for Reacher only."
    for key, schedule in schedules(config).items():
        if schedule.kind == "exponential" and schedule.final == 0:
            yield f"{key}.final must be above 0 for an exponential schedule."
    if algo.off_policy:
        yield from rollout_problems(config, config.env.all_agents)
        return
    asked = {
        "noise.kind": config.noise.kind != "none",
        "replay.prioritized": config.replay.prioritized,
        "replay.agents_per_step": config.replay.agents_per_step,
        "net.action_layer": config.net.action_layer != 1,
        "net.norm=batch": config.net.norm == "batch",
    }
    yield from (
        f"{name} cannot honour {key}: it is for off-policy algorithms." for key in asked if asked[key]
    )
    if config.optim.max_grad_norm:
        yield f"{name} clips gradients itself: use algo.max_grad_norm."
    if isinstance(algo.ent_coef, str):
        yield f"{name} needs a number for algo.ent_coef."


def _self_play_problems(config: Config) -> Iterator[str]:
    env = config.env
    if not config.selfplay.enabled:
        return
    if env.id or env.wrappers:
        yield "selfplay.enabled needs a Unity scene with teams: env=unity, without env.wrappers."
    if "?" in (env.behavior or ""):
        yield "In self-play every team learns in turn. Give env.behavior without its ?team."
    if config.eval.choose_best:
        yield "In self-play the Elo rating chooses the best policy, so eval.choose_best cannot."


def _imitation_problems(config: Config) -> Iterator[str]:
    imitation, env = config.imitation, config.env
    if imitation.gail and not (imitation.demos or imitation.gail_demos):
        yield "imitation.gail needs imitation.demos."
    if (imitation.demos or imitation.gail) and (env.wrappers or env.frame_stack > 1):
        yield "Demonstrations hold raw observations, so they cannot go with env.wrappers or env.frame_stack."


def rollout_problems(config: Config, num_agents: int) -> Iterator[str]:
    """Yield what goes wrong with this many agents."""
    algo = config.algo
    if isinstance(algo.train_freq, tuple) and algo.train_freq[1] == "episode" and num_agents > 1:
        yield (
            f"SB3 cannot train once per episode with {num_agents} agents. "
            "Give algo.train_freq in steps: an episode of Reacher is algo.train_freq=1001."
        )
    if algo.buffer_size and algo.buffer_size < num_agents * (algo.n_steps or 1):
        yield f"algo.buffer_size={algo.buffer_size} cannot hold algo.n_steps steps of {num_agents} agents."


def _net_problems(config: Config) -> Iterator[str]:
    net, arch = config.net, config.algo.policy_kwargs.net_arch
    depths = dict(zip(("actor", "critic"), map(len, config.widths), strict=True))
    if isinstance(arch, Widths) and (arch.vf if config.algo.off_policy else arch.qf) is not None:
        yield "In algo.policy_kwargs.net_arch, the critic is qf off-policy and vf on-policy."
    for role, depth in depths.items():
        if net.norm != "none" and net.norm_in in ("both", role) and max(net.norm_layers or [0]) > depth:
            yield f"net.norm_layers={net.norm_layers}, but the {role} has {depth} hidden layers."
    if net.action_layer > depths["critic"] + 1:
        yield f"net.action_layer={net.action_layer}, but the critic has {depths['critic']} hidden layers."
    if net.norm == "batch" and config.algo.batch_size == 1:
        yield "net.norm=batch needs an algo.batch_size above 1."
