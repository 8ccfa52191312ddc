"""Translation of a trainer file and its flags into the config of an ordinary run.

The ``_translate_*`` functions for whole sections return our options by dotted key. ``get_notes`` lists
the settings that are ignored or work differently than in ML-Agents.
"""

import math
import re
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..config.compose import apply_overrides
from ..config.fields import Tree, defaults, flatten, is_under, iter_leaves, merge, validate
from ..config.overrides import GROUPS, explain_errors, get_key, select_overridden
from ..config.resolve import list_configs, parse
from ..config.schema import TRAINER_FILE, Config
from ..config.validation import check_effective
from ..errors import UserError
from ..runs.directory import CHECKPOINTS, STATE
from . import settings
from .reading import TrainerFile
from .settings import EnvSettings, Network, Ppo, Sac, Trainer

INITIAL_STD = 1 / 3
"""Initial std of the actions. ML-Agents' PPO samples with a std of 1, and divides its actions by 3."""
PPO, POCA = "sb3_control.agents.mlagents.PPO", "sb3_control.agents.poca.POCA"
_MLP_KEYS = {"normalize", "hidden_units", "num_layers"}
UNLIMITED = 10**9
"""Number of restarts that stands for no limit."""


def _translate_parameters(file: TrainerFile) -> Tree:
    """Translate ``environment_parameters`` into reset parameters and lessons."""
    parameters: Tree = {}
    lessons: Tree = {}
    for name, given in (file.options.environment_parameters or {}).items():
        prefix = f"environment_parameters.{name}."
        if not (isinstance(given, dict) and "curriculum" in given):
            parameters[name] = _translate_value(given, prefix)
            continue
        curriculum = validate(settings.Curriculum, given, prefix).curriculum
        translated = [
            _translate_lesson(lesson, f"{prefix}curriculum.{k}.", file, k == len(curriculum) - 1)
            for k, lesson in enumerate(curriculum)
        ]
        if len(translated) > 1:
            lessons[name] = translated
        else:
            parameters[name] = translated[0]["value"]
    return {"env.reset_parameters": parameters, "env.lessons": lessons}


def _translate_value(given: object, prefix: str) -> object:
    """Translate a number or a sampler into the value of a reset parameter.

    :param prefix: the dotted key of the value, for error messages
    """
    if not isinstance(given, dict):
        return validate(settings.Constant, {"value": given}, prefix).value
    sampler, prefix = validate(settings.Sampler, given, prefix), f"{prefix}sampler_parameters."
    match sampler.sampler_type:
        case "constant":
            return validate(settings.Constant, sampler.sampler_parameters, prefix).value
        case "uniform":
            uniform = validate(settings.Uniform, sampler.sampler_parameters, prefix)
            return [uniform.min_value, uniform.max_value]
        case "gaussian":
            gaussian = validate(settings.Gaussian, sampler.sampler_parameters, prefix)
            return {"mean": gaussian.mean, "std": gaussian.st_dev}
    return validate(settings.MultiRange, sampler.sampler_parameters, prefix).intervals


def _translate_lesson(given: object, prefix: str, file: TrainerFile, is_last: bool) -> Tree:
    """Translate a lesson. The last one needs no completion criteria, and any that it has are ignored."""
    if not isinstance(given, dict):
        raise UserError(f"{prefix[:-1]} needs a name and a value.")
    lesson = validate(settings.Lesson, given, prefix)
    values: Tree = {"name": lesson.name, "value": _translate_value(lesson.value, f"{prefix}value.")}
    if is_last:
        return values
    if not (criteria := lesson.completion_criteria):
        raise UserError(f"{prefix}completion_criteria is missing, though a lesson follows.")
    values |= criteria.model_dump()
    max_steps = file.get_trainer(criteria.behavior).max_steps
    if criteria.measure == "progress":
        if not 0 <= criteria.threshold <= 1:
            raise UserError(
                f"{prefix}completion_criteria: a progress threshold is a fraction of max_steps, from 0 to 1."
            )
        values |= {"measure": "env_steps", "threshold": criteria.threshold * max_steps}
    return values


def _translate_trainer(trainer: Trainer) -> Tree:
    """Translate one behavior's trainer into options by dotted key."""
    params, network, signals = trainer.hyperparameters, trainer.network_settings, trainer.reward_signals
    first = signals.extrinsic or signals.gail or signals.curiosity or signals.rnd
    if first is None:
        raise UserError("reward_signals is empty, so there is nothing to learn from.")
    values: Tree = {
        "algo.policy": "MlpPolicy",
        "algo.learning_rate": params.learning_rate,
        "algo.batch_size": params.batch_size,
        "algo.gamma": first.gamma,
        "algo.policy_kwargs.net_arch": network.net_arch,
        "net.activation": "silu",
        "net.init": "kaiming",
        "net.image_encoder": network.vis_encode_type,
        "normalize.obs": network.normalize,
        "normalize.clip": 5,
        "task_reward": signals.extrinsic.strength if signals.extrinsic else 0,
        "max_env_steps": trainer.max_steps,
        "checkpoint.steps": trainer.steps_per_checkpoint,
        **_make_schedule("schedule", params.learning_rate_schedule, 1e-10 / params.learning_rate, trainer),
    }
    values |= _translate_sac(params) if isinstance(params, Sac) else _translate_ppo(params, trainer)
    values |= _translate_curiosity(trainer) | _translate_imitation(trainer) | _translate_self_play(trainer)
    return values


def _make_schedule(name: str, kind: str | None, final: float, trainer: Trainer) -> Tree:
    """Return the options of a schedule that runs over ``max_steps``.

    :param final: the final value, as a multiple of the initial one
    """
    return {
        f"optim.{name}.kind": kind,
        f"optim.{name}.final": final,
        f"optim.{name}.steps": trainer.max_steps,
    }


def _translate_ppo(params: Ppo, trainer: Trainer) -> Tree:
    return {
        "algo._target_": POCA if trainer.trainer_type == "poca" else PPO,
        "algo.n_steps": None,
        "algo.n_epochs": params.num_epoch,
        "algo.gae_lambda": params.lambd,
        "algo.clip_range": params.epsilon,
        "algo.ent_coef": params.beta,
        "algo.vf_coef": 0.5,
        "algo.max_grad_norm": 1e9,  # No gradient clipping
        "algo.policy_kwargs.log_std_init": math.log(INITIAL_STD),
        "optim.rollout_size": params.buffer_size,
        "optim.time_horizon": trainer.time_horizon,
        "optim.normalize_rollout": True,
        "algo.normalize_advantage": False,
        **_translate_memory(trainer.network_settings),
        **_make_schedule("entropy_schedule", params.beta_schedule, 1e-5 / (params.beta or 1), trainer),
        **_make_schedule("clip_schedule", params.epsilon_schedule, 0.1 / params.epsilon, trainer),
    }


def _translate_memory(network: Network) -> Tree:
    if not (memory := network.memory):
        return {}
    return {
        "net.memory": memory.memory_size,
        "net.sequence_length": memory.sequence_length,
        "optim.count_padding": True,
    }


def _translate_sac(params: Sac) -> Tree:
    return {
        "algo._target_": "stable_baselines3.SAC",
        "algo.buffer_size": params.buffer_size,
        "algo.learning_starts": max(params.buffer_init_steps, params.batch_size),
        "algo.tau": params.tau,
        "algo.train_freq": 1,
        "algo.gradient_steps": 1,
        "algo.ent_coef": f"auto_{params.init_entcoef:.12f}",
        "algo.target_entropy": "auto",
        "optim.steps_per_update": params.steps_per_update,
    }


def _translate_curiosity(trainer: Trainer) -> Tree:
    """Translate the curiosity and rnd signals. If both are given, they share the settings of curiosity."""
    icm, rnd = trainer.reward_signals.curiosity, trainer.reward_signals.rnd
    if not (first := icm or rnd):
        return {}
    strengths = {"curiosity.icm": icm.strength if icm else 0, "curiosity.rnd": rnd.strength if rnd else 0}
    return strengths | {
        "curiosity.net_arch": first.network_settings.net_arch,
        "curiosity.learning_rate": first.learning_rate,
    }


def _translate_imitation(trainer: Trainer) -> Tree:
    """Translate the gail signal and ``behavioral_cloning``."""
    gail, cloning, params = trainer.reward_signals.gail, trainer.behavioral_cloning, trainer.hyperparameters
    values: Tree = {}
    if gail:
        values = {"gail": gail.strength, "gail_demos": gail.demo_path, "gail_actions": gail.use_actions}
        values |= {"net_arch": gail.network_settings.net_arch, "learning_rate": gail.learning_rate}
    if cloning:
        values |= {
            "demos": cloning.demo_path,
            "cloning": cloning.strength,
            "cloning_steps": cloning.steps or None,
            "cloning_epochs": cloning.num_epoch or getattr(params, "num_epoch", 3),
            "cloning_samples": cloning.samples_per_update or None,
            "batch_size": cloning.batch_size or params.batch_size,
        }
    return {f"imitation.{key}": value for key, value in values.items()}


def _translate_self_play(trainer: Trainer) -> Tree:
    if not (self_play := trainer.self_play):
        return {}
    values = self_play.model_dump() | {
        "enabled": True,
        "team_change": self_play.team_change or 5 * self_play.save_steps,
    }
    values["latest_ratio"] = values.pop("play_against_latest_model_ratio")
    return {f"selfplay.{key}": value for key, value in values.items()}


def _describe_differences(trainer: Trainer) -> Iterator[str]:
    """Yield a sentence for each setting of a trainer that works differently than in ML-Agents."""
    signals = {name: signal for name, signal in trainer.reward_signals if signal}
    if isinstance(trainer.hyperparameters, Sac) and not trainer.hyperparameters.save_replay_buffer:
        yield "save_replay_buffer: false has no effect, since every checkpoint holds the buffer."
    if trainer.trainer_type != "sac" and trainer.network_settings.memory:
        yield "One LSTM serves actor and critic. It comes before the hidden layers, and not after them."
    if len({signal.gamma for signal in signals.values()}) > 1:
        gamma = _translate_trainer(trainer)["algo.gamma"]
        yield f"One critic serves all reward signals, with gamma {gamma:g}."
    if trainer.trainer_type == "sac" and signals.keys() - {"extrinsic"}:
        yield "The replay buffer keeps the signals' rewards as they were when a step was taken."
    if signals.keys() & {"curiosity", "rnd"}:
        yield "Curiosity and RND are centered on their mean, and do not continue after an episode's end."
    if {"curiosity", "rnd"} <= signals.keys():
        yield "rnd has curiosity's network_settings and learning_rate."
    if trainer.self_play:
        yield "swap_steps counts the learner's steps, and a team's turn lasts for at least five episodes."
    if ignored := list(_find_ignored_keys(trainer)):
        yield f"These have no effect: {', '.join(ignored)}."


def _find_ignored_keys(trainer: Trainer) -> Iterator[str]:
    """Yield the keys that a trainer sets but that have no effect here."""
    hyper, is_sac = trainer.hyperparameters, trainer.trainer_type == "sac"
    supported = _MLP_KEYS | {"vis_encode_type", *(() if is_sac else ("memory",))}
    yield from _find_unsupported(trainer.network_settings, "network_settings", supported)
    yield from (key for key in ("threaded", "framework") if getattr(trainer, key))
    if isinstance(hyper, Ppo) and hyper.shared_critic:
        yield "shared_critic"
    if isinstance(hyper, Sac) and hyper.reward_signal_steps_per_update not in (None, hyper.steps_per_update):
        yield "reward_signal_steps_per_update"
    if is_sac and trainer.time_horizon != Trainer().time_horizon:
        yield "time_horizon"
    for name, signal in trainer.reward_signals:
        if signal:
            supported = _MLP_KEYS if isinstance(signal, settings.Curiosity) else set()
            yield from _find_unsupported(signal.network_settings, f"{name}.network_settings", supported)
        if isinstance(signal, settings.Gail) and signal.use_vail:
            yield "gail.use_vail"


def _find_unsupported(network: Network, prefix: str, supported: set[str]) -> list[str]:
    """Return the network settings that differ from their defaults and are not in ``supported``."""
    changed = [key for key, value in network if value != getattr(Network(), key)]
    return [f"{prefix}.{key}" for key in changed if key not in supported]


def make_config(file: TrainerFile, seed: int | None, extra: Tree, with_init_paths: bool = False) -> Config:
    """Build and validate the config of a run from a trainer file.

    :param seed: the seed to use unless the file or a flag gives one; None picks a random seed
    :param extra: further options by dotted key
    :param with_init_paths: whether to apply each trainer's ``init_path``
    """
    initial, given_seed = defaults(Config), file.options.env_settings.seed
    base = _translate_trainer(file.default or next(iter(file.behaviors.values()), Trainer()))
    # A behavior's options apply on top of the base. Reset the base's keys to their defaults first.
    reset = {key: value for key, value in flatten(initial).items() if key in base}
    behaviors = {
        name: merge({}, reset | _translate_trainer(trainer)) for name, trainer in file.behaviors.items()
    }
    if with_init_paths:
        source = Path(extra.get("init_from", ""))
        extra = extra | _translate_init_path(file.default, source)
        behaviors = {
            name: options | _translate_init_path(file.behaviors[name], source, name)
            for name, options in behaviors.items()
        }
    values: Tree = {
        "seed": given_seed if given_seed >= 0 else secrets.randbelow(10_000) if seed is None else seed,
        "device": file.options.torch_settings.device or "auto",
        "console": "plain" if file.options.debug else "quiet",
        "recipe": TRAINER_FILE,
        "behaviors": behaviors,
    }
    values |= _translate_env(file) | _translate_parameters(file)
    config = parse(_apply_overrides(merge(merge(initial, base | values), extra), file.overrides))
    check_effective(config, map(get_key, file.overrides))
    list_configs(config)  # Validates the config of each behavior.
    return config


def _apply_overrides(values: Tree, overrides: Sequence[str]) -> Tree:
    """Apply the values of ``--set``, which take precedence over each behavior's trainer too."""
    keys = [get_key(override) for override in overrides]
    if refused := [key for key in keys if key in (*GROUPS, "resume", "recipe")]:
        raise UserError(f"--set cannot choose {refused[0]}. The flags and the trainer file do.")
    with explain_errors():
        changes = select_overridden(overrides, apply_overrides(values, overrides))
    for name, options in values["behaviors"].items():
        shared = {
            key: value
            for key, value in changes.items()
            if key in flatten(options) or is_under(key, ("algo",))
        }
        values["behaviors"][name] = merge(options, shared)
    return merge(values, changes)


def _translate_init_path(trainer: Trainer | None, results: Path, name: str = "") -> Tree:
    """Translate an ``init_path``, which names a run or a checkpoint, of ours or of ``mlagents-learn``.

    :param results: the folder of the run that ``--initialize-from`` names, in which a bare file name is found
    """
    if not (trainer and trainer.init_path):
        return {}
    path = Path(trainer.init_path).expanduser()
    if len(path.parts) == 1 and (results / name / path).is_file():
        path = results / name / path
    if not path.exists():
        raise UserError(f"init_path: there is no {path}.")
    if match := re.fullmatch(
        rf"(.*)/{CHECKPOINTS}/(step-\d+)(?:/{STATE})?", path.absolute().as_posix(), re.DOTALL
    ):
        return {"init_from": match[1], "init_checkpoint": match[2]}
    return {"init_from": str(path.absolute()), "init_checkpoint": "last"}


def _translate_env(file: TrainerFile) -> Tree:
    """Translate ``env_settings`` and ``engine_settings`` into the options of the player."""
    env, engine = file.options.env_settings, file.options.engine_settings
    values: Tree = {
        "name": "unity",
        "executable": env.env_path,
        "editor": not env.env_path,
        "protocol": "auto" if env.env_path else "mlagents",
        "players": env.num_envs,
        "num_areas": env.num_areas,
        "timeout": env.timeout_wait,
        "time_scale": engine.time_scale,
        "engine": engine.model_dump(exclude={"time_scale", "no_graphics", "no_graphics_monitor"}),
    }
    if env.env_path:
        values |= {
            "arguments": env.env_args or [],
            "headless": engine.no_graphics and "always",
            "port": None if env.base_port == EnvSettings().base_port else env.base_port,
            "max_restarts": UNLIMITED if env.max_lifetime_restarts < 0 else env.max_lifetime_restarts,
        }
    return {f"env.{key}": value for key, value in values.items()}


def get_notes(file: TrainerFile, deterministic: bool) -> Iterator[str]:
    """Yield notes on the settings that have no effect, or a different one than in ML-Agents."""
    trainers = file.behaviors | ({"default_settings": file.default} if file.default else {})
    names_by_note: dict[str, list[str]] = {}
    for name, trainer in trainers.items():
        for note in _describe_differences(trainer):
            names_by_note.setdefault(note, []).append(name)
    yield from (f"{', '.join(names)}: {note}" for note, names in names_by_note.items())
    options = file.options
    env, default = options.env_settings, EnvSettings()
    keys = ["restarts_rate_limit_n", "restarts_rate_limit_period_s"]
    if not env.env_path:  # These apply only to a build, not to the Editor.
        keys += ["env_args", "base_port", "max_lifetime_restarts"]
    ignored = {key: getattr(env, key) != getattr(default, key) for key in keys} | {
        "no_graphics": options.engine_settings.no_graphics and not env.env_path,
        "no_graphics_monitor": options.engine_settings.no_graphics_monitor,
        "train_model": options.checkpoint_settings.train_model,
        "deterministic, outside --inference": deterministic and not options.checkpoint_settings.inference,
        "a sampler's own seed": any(
            key.endswith(".seed") and value != -1
            for key, value in iter_leaves(options.environment_parameters or {})
        ),
    }
    if names := [name for name, is_given in ignored.items() if is_given]:
        yield f"These have no effect: {', '.join(names)}."
