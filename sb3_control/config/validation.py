"""Find options that are valid on their own, but conflict with others or have no effect."""

import math
from collections.abc import Iterable, Iterator

from ..errors import UserError
from .env import Env
from .fields import Needs, Role, defaults, flatten, get_keys, is_under, iter_metadata
from .schema import Algo, Config, Schedule, Widths, has_role, to_dict

_REPLACED_ARGUMENTS = {
    "seed": "seed",
    "device": "device",
    "env": "env",
    "verbose": "console",
    "stats_window_size": "env.solve_window",
    "tensorboard_log": "tensorboard=true",
    "action_noise": "noise",
    "optimize_memory_usage": "algo.buffer_size",
    "rollout_buffer_class": "algo.n_steps",
}
"""SB3 arguments that are not passed on, and the options that replace them."""
OUR_NETWORK_KEYS = (
    *("net", "optim.critic_learning_rate", "optim.actor_weight_decay", "optim.critic_weight_decay"),
    "optim.max_grad_norm",
)
"""Options that apply to the networks and optimizers that we build."""
_PASSED_NET_KEYS = (
    "net.activation",
    "net.observations",
    "net.scale_actions",
    "net.attention",
    "net.extractor",
)
_ACTOR_CRITIC_KEYS = (
    *("net.critic_arch", "net.action_layer", "net.norm_in", "noise.kind", "noise.color"),
    *("optim.critic_learning_rate", "optim.critic_weight_decay", "imitation.demos"),
)
_NOT_WITH_HER = ("env.frame_stack", "reward_scale", "task_reward", "curiosity", "imitation.gail")


def check_effective(config: Config, keys: Iterable[str]) -> None:
    """Refuse an option on the command line that another setting disables."""
    for key in keys:
        if needed := find_need(config, key):
            raise UserError(f"{key} has no effect without {needed}.")


def check_eval_options(env: Env, keys: Iterable[str]) -> None:
    """Refuse a disabled option in evaluation, which has only the ``env`` options."""
    config = Config.model_construct(env=env)
    check_effective(config, [key for key in keys if not has_role(key, Role.TRAINING_ONLY)])


def find_need(config: Config, key: str) -> str | None:
    """Return the setting that would enable this option, or None if it is enabled."""
    for owner, item in iter_metadata(Config):
        if isinstance(item, Needs) and is_under(key, (owner,)) and not item.is_met(config):
            return item.setting
    for name, schedule in _get_schedules(config).items():
        if schedule.kind == "constant" and is_under(key, (f"{name}.final", f"{name}.steps")):
            return f"{name}.kind=linear or exponential"
    return None


def _get_schedules(config: Config) -> dict[str, Schedule]:
    """Return every schedule by its dotted key."""
    own = {f"optim.{name}": value for name, value in config.optim if isinstance(value, Schedule)}
    return own | {"noise.schedule": config.noise.schedule}


def find_problems(config: Config) -> list[str]:
    """Return a message for each conflict between options."""
    return [
        *env_problems(config.env),
        *_algo_problems(config),
        *_net_problems(config),
        *_own_class_problems(config),
        *_self_play_problems(config),
        *_imitation_problems(config),
    ]


def env_problems(env: Env) -> Iterator[str]:
    """Yield a message for each conflict among the ``env`` options."""
    if env.backend == "Unity" and env.id and not env.builtin:
        yield f"{env.id} does not run in a Unity player. Use env=unity for any build."
    if env.backend == "gymnasium" and env.id is None:
        needed = "env.id=ID" if env.name == "gym" else "env.executable=PATH or env.editor=true"
        yield f"env={env.name} needs {needed}."
    if env.executable and env.editor:
        yield "Give env.executable or env.editor, not both."
    if env.backend != "Unity":
        for name in get_keys(Env, Role.PLAYER):
            if getattr(env, name) != getattr(Env(), name):
                yield f"env.{name} is for a Unity player: give env.executable too."
    if (env.goal_size, env.goal_speed) != (None, None) and not (env.builtin and env.builtin.parameters):
        yield "env.goal_size and env.goal_speed are Reacher's."
    if env.reset_parameters and env.backend == "built-in":
        yield "env.reset_parameters is for a Unity player or a Gymnasium env. Reacher has env.goal_size."
    if env.lessons and env.curriculum:
        yield "Give env.lessons or env.curriculum, not both."
    if env.arguments and env.editor:
        yield "env.arguments is for a build, and not for the Editor."
    if env.workers > 1 and env.backend != "gymnasium":
        yield "env.workers is for a Gymnasium env. A Unity build has env.players."
    elif env.workers > env.all_agents:
        yield f"env.workers={env.workers} needs as many parallel envs: set env.num_agents={8 * env.workers}."
    if env.players > 1 and env.editor:
        yield "The Editor is one player: env.players needs a build, as env.executable=PATH."
    if env.port and env.port + env.players > 65536:
        yield f"env.port={env.port} leaves no room for the ports of {env.players} players."
    yield from _curriculum_problems(env)
    if env.kwargs and env.backend != "gymnasium":
        yield "env.kwargs is for other Gymnasium envs; a player takes env.reset_parameters."
    yield from _limit_problems(env)


def _limit_problems(env: Env) -> Iterator[str]:
    steps, own = env.max_episode_steps, env.own_time_limit
    if not steps:
        return
    if env.builtin and steps > env.builtin.time_limit:
        yield f"env.max_episode_steps can only shorten the {own} steps of an episode in {env.builtin.name}."
    if own and steps > own and env.kwargs.get("max_episode_steps"):
        yield f"env.kwargs.max_episode_steps={own} would end episodes before env.max_episode_steps={steps}."


def check_solve_rule(env: Env) -> None:
    """Refuse a shorter time limit with a negative solve score.

    Only new runs are checked, since the env's own limit is known only once its module has been imported.
    """
    if (env.solve_score or 0) < 0 and (env.max_episode_steps or math.inf) < (env.own_time_limit or 0):
        raise UserError(
            "Shorter episodes would make a negative env.solve_score easier. Set env.solve_score=null too."
        )


def _curriculum_problems(env: Env) -> Iterator[str]:
    known = env.builtin.parameters if env.builtin else ()
    if env.curriculum and env.backend == "built-in" and not known:
        yield "env.curriculum needs an env with parameters, and this simulator has none."
        return
    for number, stage in enumerate(env.curriculum, start=1):
        where = f"Stage {number} of env.curriculum"
        if stage.until is None and number < len(env.curriculum):
            yield f"{where} needs the score that ends it, as until: 20."
        for name, value in (stage.model_extra or {}).items():
            if env.backend == "built-in" and name not in known:
                yield f"{where} sets {name}, but the env has {' and '.join(known)}."
            if known and name == "goal_size" and (value[0] if isinstance(value, tuple) else value) <= 0:
                yield f"{where} needs a goal_size above 0."


def _algo_problems(config: Config) -> Iterator[str]:
    algo, name = config.algo, config.algo.name.upper()
    arguments = flatten(to_dict(config)["algo"])
    for key, replacement in _REPLACED_ARGUMENTS.items():
        if any(is_under(other, (key,)) for other in arguments):
            yield f"algo.{key} is not passed on to SB3. Use {replacement}."
    for key, value in arguments.items():
        needs_value = key in Algo.model_fields and not has_role(f"algo.{key}", Role.NULLABLE | Role.DERIVED)
        if value is None and needs_value:
            yield f"algo.{key} needs a value."
    if config.behaviors and config.env.backend != "Unity":
        yield "behaviors is for a Unity player: give env.executable too."
    if config.eval.every and config.env.editor:
        yield "eval.every needs a second player, and the Editor is one. Use a build, as env.executable=PATH."
    if config.features == "derived" and not config.env.has_features:
        yield "features=derived exists for Reacher only."
    for key, schedule in _get_schedules(config).items():
        if schedule.kind == "exponential" and schedule.final == 0:
            yield f"{key}.final must be above 0 for an exponential schedule."
    if algo.info.q_network and not (config.noise.epsilon_steps or config.max_env_steps):
        yield "algo.exploration_fraction is a share of max_env_steps. Give that, or noise.epsilon_steps."
    if algo.off_policy:
        yield from rollout_problems(config, config.env.all_agents)
        return
    is_set = {
        "noise.kind": config.noise.kind != "none",
        "replay.prioritized": config.replay.prioritized,
        "replay.her": config.replay.her,
        "replay.recency": config.replay.recency,
        "replay.optimistic": config.replay.optimistic,
        "replay.agents_per_step": config.replay.agents_per_step,
        "net.action_layer": config.net.action_layer != 1,
        "net.norm=batch": config.net.norm == "batch",
    }
    for key in filter(is_set.get, is_set):
        yield f"{name} cannot honor {key}: it is for off-policy algorithms."
    if config.optim.max_grad_norm:
        yield f"{name} clips gradients itself: use algo.max_grad_norm."
    if isinstance(algo.ent_coef, str):
        yield f"{name} needs a number for algo.ent_coef."


def _own_class_problems(config: Config) -> Iterator[str]:
    """Yield a message for each option that a policy or buffer class of SB3's or the user's would ignore."""
    algo, default = config.algo, flatten(defaults(Config))
    changed = [key for key, value in flatten(to_dict(config)).items() if value != default.get(key, value)]
    if algo.has_own_policy:
        ignored = (
            key for key in changed if is_under(key, OUR_NETWORK_KEYS) and not is_under(key, _PASSED_NET_KEYS)
        )
        yield from (
            f"algo.policy={algo.policy} builds its own networks, and cannot honor {key}." for key in ignored
        )
    if algo.info.q_network:
        ignored = (key for key in changed if key in _ACTOR_CRITIC_KEYS)
        yield from (f"{algo.name.upper()} has no actor or critic, and cannot honor {key}." for key in ignored)
    if not config.has_own_buffer:
        if "replay_buffer_kwargs" in algo.model_fields_set:
            yield "algo.replay_buffer_kwargs needs algo.replay_buffer_class or replay.her=true."
        return
    name = "replay.her" if config.replay.her else "algo.replay_buffer_class"
    conflicts = [key for key in changed if key == "replay.agents_per_step"]
    conflicts += ["replay.prioritized"] * (config.replay.prioritized is True)
    conflicts += ["algo.n_steps"] * ((algo.n_steps or 1) > 1)
    if config.replay.her:  # It computes new rewards from single observations.
        conflicts += [key for key in changed if is_under(key, _NOT_WITH_HER)]
    yield from (f"{name} cannot go with {key}." for key in conflicts)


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
    """Yield a message for each setting that does not work with this number of agents."""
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
    for network, depth in depths.items():
        if net.norm != "none" and net.norm_in in ("both", network) and max(net.norm_layers or [0]) > depth:
            yield f"net.norm_layers={net.norm_layers}, but the {network} has {depth} hidden layers."
    if net.action_layer > depths["critic"] + 1:
        yield f"net.action_layer={net.action_layer}, but the critic has {depths['critic']} hidden layers."
    if net.norm == "batch" and config.algo.batch_size == 1:
        yield "net.norm=batch needs an algo.batch_size above 1."
