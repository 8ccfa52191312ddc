"""From composed values to a checked ``Config``, and back to plain data."""

from collections.abc import Iterable, Iterator

from .errors import UserError
from .options import Tree, flatten, merged, validate, within
from .schema import CRAWLER, PLAYER_OPTIONS, REACHER, Config, Env, Schedule, Widths

OPERATIONAL = (
    *("episodes", "max_env_steps", "stop_on_solve", "device", "threads", "console", "tensorboard", "resume"),
    *("checkpoint", "wandb", "env.executable", "env.headless", "env.time_scale", "env.timeout"),
    *("env.max_restarts", "env.port", "env.protocol"),
)
"""What may change when a run is resumed."""

POLICY_SHAPE = ("features", "net", "normalize.obs", "normalize.clip", "algo.policy_kwargs", "algo.use_sde")
"""What ``init_from`` takes over, since the weights fit nothing else."""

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
    "policy_kwargs.features_extractor_class": "features",
}


def parse(values: Tree) -> Config:
    """Check types, limits and combinations, and resolve ``features=auto``."""
    config = validate(Config, values)
    if config.features == "auto":
        config = config.model_copy(update={"features": "derived" if config.env.id == REACHER else "raw"})
    problems = [*env_problems(config.env), *_algo_problems(config), *_net_problems(config)]
    if problems:
        raise UserError("\n".join(problems))
    return config


def plain(config: Config) -> Tree:
    values = config.model_dump(mode="json")
    values["algo"] = config.algo.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return values


def changed(config: Config, changes: Tree) -> Config:
    """``config`` with values set at dotted keys."""
    return parse(merged(plain(config), changes))


def resumed(saved: Config, wishes: Tree) -> Config:
    """A saved run's config with the changes that leave it the same run."""
    values = merged(
        plain(saved), wishes | ({"features": saved.features} if wishes.get("features") == "auto" else {})
    )
    config = validate(Config, values)
    before, after = flatten(plain(saved)), flatten(plain(config))
    fixed = [key for key in after if not within(key, OPERATIONAL) and after[key] != before.get(key)]
    if config.env.backend != saved.env.backend:
        fixed.append("env.executable")
    if fixed:
        listed = ", ".join(f"{key}={before.get(key)}" for key in fixed[:5])
        raise UserError(
            f"The run has {listed}, which resuming cannot change. "
            "Use init_from=DIR to start a new run from its weights."
        )
    return parse(values)


def env_problems(env: Env) -> Iterator[str]:
    if env.backend == "Unity" and env.id not in (None, REACHER, CRAWLER):
        yield f"{env.id} does not run in a Unity player. Use env=unity for any build."
    if env.backend != "Unity" and env.id is None:
        needed = "env.id=ID" if env.name == "gym" else "env.executable=PATH or env.editor=true"
        yield f"env={env.name} needs {needed}."
    if env.executable and env.editor:
        yield "Give env.executable or env.editor, not both."
    if env.backend != "Unity":
        for name in PLAYER_OPTIONS:
            if getattr(env, name) != getattr(Env(), name):
                yield f"env.{name} is for a Unity player: give env.executable too."
    if env.id != REACHER and (env.goal_size, env.goal_speed) != (None, None):
        yield "env.goal_size and env.goal_speed are Reacher's."
    if env.kwargs and env.backend != "gymnasium":
        yield "env.kwargs is for other Gymnasium tasks; a player takes env.reset_parameters."
    if env.max_episode_steps and env.solve_score is not None and env.solve_score < 0:
        yield "Shorter lives would make a negative env.solve_score easier. Set env.solve_score=null too."


def _algo_problems(config: Config) -> Iterator[str]:
    algo, name = config.algo, config.algo.name.upper()
    given = flatten(plain(config)["algo"])
    for key, ours in _OURS.items():
        if any(within(other, (key,)) for other in given):
            yield f"algo.{key} is not passed on to SB3. Use {ours}."
    for key, value in given.items():
        if value is None and key not in ("clip_range_vf", "target_kl") and "." not in key:
            yield f"algo.{key} needs a value."
    if config.features == "derived" and config.env.id != REACHER:
        yield "features=derived exists for Reacher only."
    for key, schedule in _schedules(config).items():
        if schedule.kind == "exponential" and schedule.final == 0:
            yield f"{key}.final must be above 0 for an exponential schedule."
    if algo.off_policy:
        yield from rollout_problems(config, config.env.num_agents or 1)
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


def rollout_problems(config: Config, num_agents: int) -> Iterator[str]:
    """What goes wrong with this many agents."""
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


def check_effective(config: Config, keys: Iterable[str]) -> None:
    """Refuse an option on the command line that another setting switches off."""
    algo = config.algo
    switches = (
        (("noise.sigma", "noise.schedule"), config.noise.kind != "none", "noise.kind=gaussian or ou"),
        (("noise.theta",), config.noise.kind == "ou", "noise.kind=ou"),
        (
            ("replay.alpha", "replay.beta", "replay.beta_steps"),
            config.replay.prioritized,
            "replay.prioritized=true",
        ),
        (("net.norm_in", "net.norm_layers", "net.norm_position"), config.net.norm != "none", "a net.norm"),
        (("net.target_statistics",), config.net.norm == "batch", "net.norm=batch"),
        (("net.last_layer_bound",), config.net.init == "fan_in", "net.init=fan_in"),
        (("normalize.clip",), config.normalize.obs or config.normalize.reward, "normalize.obs or .reward"),
        (("algo.sde_sample_freq", "algo.use_sde_at_warmup"), algo.use_sde, "algo.use_sde=true"),
        (("algo.policy_kwargs.log_std_init",), algo.use_sde or not algo.off_policy, "algo.use_sde=true"),
        (("algo.target_entropy",), isinstance(algo.ent_coef, str), "algo.ent_coef=auto"),
        (("algo.rms_prop_eps",), algo.use_rms_prop, "algo.use_rms_prop=true"),
        (("optim.plateau.share",), config.optim.plateau.score is not None, "optim.plateau.score"),
        *(
            (
                (f"{name}.final", f"{name}.steps"),
                schedule.kind != "constant",
                f"{name}.kind=linear or exponential",
            )
            for name, schedule in _schedules(config).items()
        ),
    )
    for key in keys:
        for dependents, on, needed in switches:
            if within(key, dependents) and not on:
                raise UserError(f"{key} has no effect without {needed}.")


def _schedules(config: Config) -> dict[str, Schedule]:
    return {"optim.schedule": config.optim.schedule, "noise.schedule": config.noise.schedule}
