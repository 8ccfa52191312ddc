"""This module turns one behaviour's trainer into our settings, and says where those differ."""

import math
from collections.abc import Iterator

from ..config.tree import Tree
from ..errors import UserError
from .settings import Curiosity, Gail, Network, Ppo, Sac, Trainer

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
