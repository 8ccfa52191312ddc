"""A trainer file and its flags become the config of an ordinary run."""

import math
import re
import secrets
from collections.abc import Iterator
from pathlib import Path

from ..config.fields import Tree, defaults, flatten, leaves, merged, validate
from ..config.resolve import all_configs, parse
from ..config.schema import TRAINER_FILE, Config
from ..errors import UserError
from ..runs.directory import CHECKPOINTS, STATE, SUMMARY
from .reading import TrainerFile
from .settings import (
    Constant,
    Curiosity,
    Curriculum,
    EnvSettings,
    Gail,
    Gaussian,
    Lesson,
    MultiRange,
    Network,
    Ppo,
    Sac,
    Sampler,
    Trainer,
    Uniform,
)

# MERGED: This module turns ``environment_parameters`` into our reset parameters and lessons.


def parameters_of(file: TrainerFile) -> Tree:
    plain: Tree = {}
    lessons: Tree = {}
    for name, given in (file.options.environment_parameters or {}).items():
        place = f"environment_parameters.{name}."
        if not (isinstance(given, dict) and "curriculum" in given):
            plain[name] = _value(given, place)
            continue
        listed = validate(Curriculum, given, place).curriculum
        own = [
            _lesson(each, f"{place}curriculum.{k}.", file, k == len(listed) - 1)
            for k, each in enumerate(listed)
        ]
        if len(own) > 1:
            lessons[name] = own
        else:
            plain[name] = own[0]["value"]
    return {"env.reset_parameters": plain, "env.lessons": lessons}


def _value(given: object, place: str) -> object:
    if not isinstance(given, dict):
        return validate(Constant, {"value": given}, place).value
    sampler, place = validate(Sampler, given, place), f"{place}sampler_parameters."
    match sampler.sampler_type:
        case "constant":
            return validate(Constant, sampler.sampler_parameters, place).value
        case "uniform":
            uniform = validate(Uniform, sampler.sampler_parameters, place)
            return [uniform.min_value, uniform.max_value]
        case "gaussian":
            gaussian = validate(Gaussian, sampler.sampler_parameters, place)
            return {"mean": gaussian.mean, "std": gaussian.st_dev}
    return validate(MultiRange, sampler.sampler_parameters, place).intervals


def _lesson(given: object, place: str, file: TrainerFile, is_last: bool) -> Tree:
    if not isinstance(given, dict):
        raise UserError(f"{place[:-1]} needs a name and a value.")
    lesson = validate(Lesson, given, place)
    values: Tree = {"name": lesson.name, "value": _value(lesson.value, f"{place}value.")}
    if is_last:
        return values
    if not (criteria := lesson.completion_criteria):
        raise UserError(f"{place}completion_criteria is missing, though a lesson follows.")
    values |= criteria.model_dump()
    most_steps = file.trainer_of(criteria.behavior).max_steps
    if criteria.measure == "progress":
        if not 0 <= criteria.threshold <= 1:
            raise UserError(
                f"{place}completion_criteria: a threshold of progress is a share of max_steps, from 0 to 1."
            )
        values |= {"measure": "env_steps", "threshold": criteria.threshold * most_steps}
    return values


# MERGED: This module turns one behaviour's trainer into our settings, and says where those differ.

FIRST_STD = 1 / 3
"""ML-Agents' PPO draws with a standard deviation of 1, and divides its actions by 3."""


def settings_of(trainer: Trainer) -> Tree:
    """Return options by dotted key."""
    own, network, signals = trainer.hyperparameters, trainer.network_settings, trainer.reward_signals
    first = signals.extrinsic or signals.gail or signals.curiosity or signals.rnd
    if first is None:
        raise UserError("reward_signals is empty, so there is nothing to learn from.")
    values: Tree = {
        "algo.policy": "MlpPolicy",
        "algo.learning_rate": own.learning_rate,
        "algo.batch_size": own.batch_size,
        "algo.gamma": first.gamma,
        "algo.policy_kwargs.net_arch": network.widths,
        "net.activation": "silu",
        "net.init": "kaiming",
        "normalize.obs": network.normalize,
        "normalize.clip": 5,
        "task_reward": signals.extrinsic.strength if signals.extrinsic else 0,
        "max_env_steps": trainer.max_steps,
        "checkpoint.steps": trainer.interval,
        **_schedule("schedule", own.learning_rate_schedule, 1e-10 / own.learning_rate, trainer),
    }
    values |= _of_sac(own) if isinstance(own, Sac) else _of_ppo(own, trainer)
    return values | _of_curiosity(trainer) | _of_imitation(trainer) | _of_self_play(trainer)


def _schedule(name: str, kind: str | None, final: float, trainer: Trainer) -> Tree:
    return {
        f"optim.{name}.kind": kind,
        f"optim.{name}.final": final,
        f"optim.{name}.steps": trainer.max_steps,
    }


def _of_ppo(own: Ppo, trainer: Trainer) -> Tree:
    return {
        "algo._target_": "sb3_control.agents.mlagents.PPO",
        "algo.n_steps": None,
        "algo.n_epochs": own.num_epoch,
        "algo.gae_lambda": own.lambd,
        "algo.clip_range": own.epsilon,
        "algo.ent_coef": own.beta,
        "algo.vf_coef": 0.5,
        "algo.max_grad_norm": 1e9,
        "algo.policy_kwargs.log_std_init": math.log(FIRST_STD),
        "optim.rollout_size": own.buffer_size,
        "optim.time_horizon": trainer.time_horizon,
        "optim.normalize_rollout": True,
        "algo.normalize_advantage": False,
        **_of_memory(trainer.network_settings),
        **_schedule("entropy_schedule", own.beta_schedule, 1e-5 / (own.beta or 1), trainer),
        **_schedule("clip_schedule", own.epsilon_schedule, 0.1 / own.epsilon, trainer),
    }


def _of_memory(network: Network) -> Tree:
    if not (memory := network.memory):
        return {}
    return {
        "net.memory": memory.memory_size,
        "net.sequence_length": memory.sequence_length,
        "optim.count_padding": True,
    }


def _of_sac(own: Sac) -> Tree:
    return {
        "algo._target_": "stable_baselines3.SAC",
        "algo.buffer_size": own.buffer_size,
        "algo.learning_starts": max(own.buffer_init_steps, own.batch_size),
        "algo.tau": own.tau,
        "algo.train_freq": 1,
        "algo.gradient_steps": 1,
        "algo.ent_coef": f"auto_{own.init_entcoef:.12f}",
        "algo.target_entropy": "auto",
        "optim.steps_per_update": own.steps_per_update,
    }


def _of_curiosity(trainer: Trainer) -> Tree:
    icm, rnd = trainer.reward_signals.curiosity, trainer.reward_signals.rnd
    if not (first := icm or rnd):
        return {}
    strengths = {"curiosity.icm": icm.strength if icm else 0, "curiosity.rnd": rnd.strength if rnd else 0}
    return strengths | {
        "curiosity.net_arch": first.network_settings.widths,
        "curiosity.learning_rate": first.learning_rate,
    }


def _of_imitation(trainer: Trainer) -> Tree:
    gail, cloning, own = trainer.reward_signals.gail, trainer.behavioral_cloning, trainer.hyperparameters
    values: Tree = {}
    if gail:
        values = {"gail": gail.strength, "gail_demos": gail.demo_path, "gail_actions": gail.use_actions}
        values |= {"net_arch": gail.network_settings.widths, "learning_rate": gail.learning_rate}
    if cloning:
        values |= {
            "demos": cloning.demo_path,
            "cloning": cloning.strength,
            "cloning_steps": cloning.steps or None,
            "cloning_epochs": cloning.num_epoch or getattr(own, "num_epoch", 3),
            "cloning_samples": cloning.samples_per_update or None,
            "batch_size": cloning.batch_size or own.batch_size,
        }
    return {f"imitation.{key}": value for key, value in values.items()}


def _of_self_play(trainer: Trainer) -> Tree:
    if not (own := trainer.self_play):
        return {}
    values = own.model_dump() | {"enabled": True, "team_change": own.team_change or 5 * own.save_steps}
    values["latest_ratio"] = values.pop("play_against_latest_model_ratio")
    return {f"selfplay.{key}": value for key, value in values.items()}


def differences(trainer: Trainer) -> Iterator[str]:
    """Yield a sentence for each setting that we treat otherwise than ML-Agents."""
    signals = {name: signal for name, signal in trainer.reward_signals if signal}
    if trainer.trainer_type == "poca":
        yield "poca trains as PPO, on each agent's own reward plus its group's. The critic sees one agent."
    if isinstance(trainer.hyperparameters, Sac) and not trainer.hyperparameters.save_replay_buffer:
        yield "save_replay_buffer: false has no effect, since every checkpoint holds the buffer."
    if trainer.trainer_type != "sac" and trainer.network_settings.memory:
        yield "One LSTM serves actor and critic. It comes before the hidden layers, and not after them."
    if len({signal.gamma for signal in signals.values()}) > 1:
        yield f"One critic serves all reward signals, with gamma {settings_of(trainer)['algo.gamma']:g}."
    if trainer.trainer_type == "sac" and signals.keys() - {"extrinsic"}:
        yield "The replay buffer keeps the signals' rewards as they were when a step was taken."
    if signals.keys() & {"curiosity", "rnd"}:
        yield "Curiosity and RND are centered on their mean, and do not go on after an episode's end."
    if {"curiosity", "rnd"} <= signals.keys():
        yield "rnd has curiosity's network_settings and learning_rate."
    if trainer.self_play:
        yield "swap_steps counts the learner's steps, and a team's turn lasts for at least five episodes."
    if idle := list(_without_effect(trainer)):
        yield f"These have no effect: {', '.join(idle)}."


def _without_effect(trainer: Trainer) -> Iterator[str]:
    own, is_sac = trainer.hyperparameters, trainer.trainer_type == "sac"
    honoured = {"normalize", "hidden_units", "num_layers", *([] if is_sac else ["memory"])}
    yield from _changed(trainer.network_settings, "network_settings", honoured)
    yield from (key for key in ("threaded", "framework") if getattr(trainer, key))
    if getattr(own, "shared_critic", False):
        yield "shared_critic"
    if getattr(own, "reward_signal_steps_per_update", None) not in (
        None,
        getattr(own, "steps_per_update", 0),
    ):
        yield "reward_signal_steps_per_update"
    if is_sac and trainer.time_horizon != Trainer().time_horizon:
        yield "time_horizon"
    for name, signal in trainer.reward_signals:
        if signal:
            honoured = {"normalize", "hidden_units", "num_layers"} if isinstance(signal, Curiosity) else set()
            yield from _changed(signal.network_settings, f"{name}.network_settings", honoured)
        if isinstance(signal, Gail) and signal.use_vail:
            yield "gail.use_vail"


def _changed(network: Network, place: str, honoured: set[str]) -> list[str]:
    return [
        f"{place}.{key}" for key, value in network if key not in honoured and value != getattr(Network(), key)
    ]


# MERGED: A trainer file and its flags become the config of an ordinary run.

UNLIMITED = 10**9


def config_of(file: TrainerFile, seed: int | None, more: Tree, with_init_paths: bool = False) -> Config:
    """``seed`` serves unless the file or a flag gives one. ``more`` has further options by dotted key."""
    usual, given = defaults(Config), file.options.env_settings.seed
    base = settings_of(file.default or next(iter(file.behaviors.values()), Trainer()))
    undone = {key: value for key, value in flatten(usual).items() if key in base}
    behaviors = {name: merged({}, undone | settings_of(trainer)) for name, trainer in file.behaviors.items()}
    if with_init_paths:
        more = more | _start_of(file.default)
        behaviors = {name: own | _start_of(file.behaviors[name]) for name, own in behaviors.items()}
    values = {
        "seed": given if given >= 0 else secrets.randbelow(10_000) if seed is None else seed,
        "device": file.options.torch_settings.device or "auto",
        "console": "plain" if file.options.debug else "quiet",
        "recipe": TRAINER_FILE,
        "behaviors": behaviors,
    }
    config = parse(merged(usual, base | values | _of_the_player(file) | parameters_of(file) | more))
    all_configs(config)
    return config


def _start_of(trainer: Trainer | None) -> Tree:
    """Return the options for an ``init_path``, which is a run of ours or one of its checkpoints."""
    if not (trainer and trainer.init_path):
        return {}
    path = Path(trainer.init_path).expanduser()
    within_run = rf"(.*?)(?:/{CHECKPOINTS}/(best|last|step-\d+)(?:\.pt|/{STATE})?)?"
    match = re.fullmatch(within_run, path.absolute().as_posix(), re.DOTALL)
    if not (match and path.exists() and Path(match[1], SUMMARY).is_file()):
        raise UserError(
            f"init_path: {path} is no checkpoint of sb3_control, such as results/RUN/checkpoints/last.pt."
        )
    return {"init_from": match[1], "init_checkpoint": match[2] or "last"}


def _of_the_player(file: TrainerFile) -> Tree:
    own, engine = file.options.env_settings, file.options.engine_settings
    values: Tree = {
        "name": "unity",
        "executable": own.env_path,
        "editor": not own.env_path,
        "protocol": "auto" if own.env_path else "mlagents",
        "players": own.num_envs,
        "num_areas": own.num_areas,
        "timeout": own.timeout_wait,
        "time_scale": engine.time_scale,
        "engine": engine.model_dump(exclude={"time_scale", "no_graphics", "no_graphics_monitor"}),
    }
    if own.env_path:
        values |= {
            "arguments": own.env_args or [],
            "headless": engine.no_graphics and "always",
            "port": None if own.base_port == EnvSettings().base_port else own.base_port,
            "max_restarts": UNLIMITED if own.max_lifetime_restarts < 0 else own.max_lifetime_restarts,
        }
    return {f"env.{key}": value for key, value in values.items()}


def notes(file: TrainerFile, deterministic: bool) -> Iterator[str]:
    """Yield what has no effect, or another than in ML-Agents."""
    trainers = file.behaviors | ({"default_settings": file.default} if file.default else {})
    said: dict[str, list[str]] = {}
    for name, trainer in trainers.items():
        for sentence in differences(trainer):
            said.setdefault(sentence, []).append(name)
    yield from (f"{', '.join(names)}: {sentence}" for sentence, names in said.items())
    options = file.options
    own, usual, of_a_build = (
        options.env_settings,
        EnvSettings(),
        ("env_args", "base_port", "max_lifetime_restarts"),
    )
    keys = ("restarts_rate_limit_n", "restarts_rate_limit_period_s", *(() if own.env_path else of_a_build))
    idle = {key: getattr(own, key) != getattr(usual, key) for key in keys} | {
        "no_graphics": options.engine_settings.no_graphics and not own.env_path,
        "no_graphics_monitor": options.engine_settings.no_graphics_monitor,
        "train_model": options.checkpoint_settings.train_model,
        "deterministic, outside --inference": deterministic and not options.checkpoint_settings.inference,
        "a sampler's own seed": any(
            key.endswith(".seed") and value != -1
            for key, value in leaves(options.environment_parameters or {})
        ),
    }
    if names := [name for name, is_given in idle.items() if is_given]:
        yield f"These have no effect: {', '.join(names)}."
