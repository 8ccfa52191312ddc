"""This tracker writes a line and TensorBoard's events at each ``summary_freq``, under ML-Agents' tags."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import KVWriter

from ..config.tree import Tree
from ..terminal import say
from ..tracking.base import Tracker
from ..tracking.relay import Relay
from ..wrappers import GROUP_RETURN, Statistics, Step

_TAGS = {
    "train/learning_rate": "Policy/Learning Rate",
    "train/clip_range": "Policy/Epsilon",
    "train/ent_coef": "Policy/Entropy Coeff",
    "train/policy_gradient_loss": "Losses/Policy Loss",
    "train/actor_loss": "Losses/Policy Loss",
    "train/value_loss": "Losses/Value Loss",
    "train/critic_loss": "Losses/Q1 Loss",
    "train/cloning_loss": "Losses/Pretraining Loss",
    "signal/curiosity_loss": "Losses/Curiosity Forward Loss",
    "signal/rnd_loss": "Losses/RND Loss",
    "signal/gail_loss": "Losses/GAIL Loss",
    "actions/entropy": "Policy/Entropy",
    "value/predicted": "Policy/Extrinsic Value Estimate",
    "selfplay/elo": "Self-play/ELO",
}
_PER_STEP = {
    "signal/curiosity_reward": "Policy/Curiosity Reward",
    "signal/rnd_reward": "Policy/Rnd Reward",
    "signal/gail_reward": "Policy/Gail Reward",
}
"""ML-Agents shows these for a life."""
_REWARD, _GROUP, _LENGTH = (
    f"Environment/{name}" for name in ("Cumulative Reward", "Group Cumulative Reward", "Episode Length")
)


class Summaries(Tracker):
    """As in ML-Agents, the reward is the mean of all lives that have ended since, without their group's."""

    def __init__(self, model: BaseAlgorithm, behavior: str, period: int, folder: Path, weight: float) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._model = model
        self._behavior = behavior
        self._period = period
        self._weight = weight
        self._writer = SummaryWriter(str(folder))
        self._began = time.perf_counter()
        self._due: int | None = None
        self._returns = np.zeros(model.n_envs)
        self._lengths = np.zeros(model.n_envs)
        self._means = Statistics()
        self._latest: dict[str, float] = {}

    def start_writer(self) -> KVWriter:
        return Relay("tensorboard", self._take)

    def _take(self, figures: Tree) -> None:
        for name, value in figures.items():
            group, _, rest = name.partition("/")
            if group == "player":
                self._means.add(rest, value)
            elif group == "lesson":
                self._note_lesson(rest, value)
            elif tag := (_TAGS | _PER_STEP).get(name):
                self._latest[tag] = float(value)
        if "train/entropy_loss" in figures:
            self._latest["Policy/Entropy"] = -float(figures["train/entropy_loss"])

    def _note_lesson(self, parameter: str, number: int) -> None:
        tag = f"Environment/Lesson Number/{parameter}"
        if self._latest.get(tag, number) != number:
            say(f"[INFO] {self._behavior}. Parameter '{parameter}' is now in lesson {number}.")
        self._latest[tag] = number

    def step(self, step: Step) -> None:
        env_steps = self._model.num_timesteps
        self._returns += step.score
        self._lengths[step.moved] += 1
        for agent in np.flatnonzero(step.done).tolist():
            self._end_life(agent, step.infos[agent].get(GROUP_RETURN) if step.infos else None)
        self._due = self._due or ((env_steps - step.transitions) // self._period + 1) * self._period
        if env_steps >= self._due:
            self._write(env_steps - env_steps % self._period)
            self._due = (env_steps // self._period + 1) * self._period

    def _end_life(self, agent: int, of_group: float | None) -> None:
        total = float(self._returns[agent])
        if np.isfinite(total):
            own = total - (of_group or 0)
            figures = {_REWARD: own, "square": own**2, _LENGTH: self._lengths[agent], _GROUP: of_group}
            for tag, value in (figures | {"Policy/Extrinsic Reward": self._weight * total}).items():
                if value is not None:
                    self._means.add(tag, value)
        self._returns[agent] = self._lengths[agent] = 0

    def _write(self, env_steps: int) -> None:
        model: Any = self._model
        self._take(model.logger.name_to_value)
        figures = self._latest | self._means.take()
        if hasattr(model, "clip_range"):
            figures["Policy/Beta"] = model.ent_coef
        for tag in figures.keys() & _PER_STEP.values():
            figures[tag] *= figures.get(_LENGTH, np.nan)
        say(self._line(env_steps, figures, figures.pop("square", 0)))
        for tag, value in figures.items():
            if np.isfinite(value):
                self._writer.add_scalar(tag, value, env_steps)
        self._writer.flush()

    def _line(self, env_steps: int, figures: dict[str, float], square: float) -> str:
        parts = [
            f"[INFO] {self._behavior}",
            f"Step: {env_steps}",
            f"Time Elapsed: {time.perf_counter() - self._began:.3f} s",
        ]
        if _REWARD in figures:
            std = max(square - figures[_REWARD] ** 2, 0) ** 0.5
            spread = (
                f"Mean Group Reward: {figures[_GROUP]:.3f}"
                if _GROUP in figures
                else f"Std of Reward: {std:.3f}"
            )
            parts += [f"Mean Reward: {figures[_REWARD]:.3f}", spread]
        else:
            parts.append("No life has ended since the last line")
        rating = [f"ELO: {figures['Self-play/ELO']:.3f}"] if "Self-play/ELO" in figures else []
        return ". ".join([*parts, "Training", *rating]) + "."

    def finish(self) -> None:
        self._writer.close()
