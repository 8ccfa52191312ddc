"""Make the trackers that keep a results folder of ``learn`` current, whichever command trains it."""

import logging
import math
import re
import time
from collections import ChainMap, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import KVWriter

from ..agents.checkpoint import generators_kept, policy_state, remote_of
from ..agents.layers import by_part
from ..agents.mlagents import ACTION_SCALE
from ..config.commands import Export
from ..config.fields import Tree
from ..config.schema import Config
from ..errors import UserError
from ..policy.export import export
from ..policy.load import saved_policy
from ..runs.directory import BEHAVIORS, CHECKPOINTS, CONFIGURATION, Run, whole_of
from ..scoring.scoreboard import Totals
from ..tracking.base import Tracker
from ..tracking.relay import Relay
from ..utils import files, terminal
from ..utils.terminal import say
from ..wrappers import State, Statistics, Step
from .reading import Flags, read_trainer_file
from .settings import Trainer

log = logging.getLogger("sb3_control")


# MERGED: This tracker writes a behaviour's models for Unity, where ``mlagents-learn`` has them.


class Models(Tracker):
    """``folder`` gets a model at each ``checkpoint_interval``, and the last one lies beside it too."""

    def __init__(
        self, model: BaseAlgorithm, config: Config, run: Run, trainer: Trainer, folder: Path
    ) -> None:
        self._model = model
        self._config = config
        self._run = run
        self._trainer = trainer
        self._folder = folder

    def step(self, step: Step) -> None:
        env_steps, interval = self._model.num_timesteps, self._trainer.interval
        is_due = env_steps // interval > (env_steps - step.transitions) // interval
        if is_due and env_steps < self._trainer.max_steps:
            try:
                self._export(policy_state(self._model))
            except UserError as error:
                log.warning("%s Training goes on.", error)

    def finish(self) -> None:
        """After a failure, this is the last policy that was sound."""
        if self._run.checkpoints():
            last, saved = self._folder.with_name(f"{self._folder.name}.onnx"), self._run.policy("last")
            files.write_output(last, self._export(saved).read_bytes(), files.ANY)
            say(f"[INFO] Exported {last}, the policy of step {saved['env_steps']}.")

    def _export(self, saved: State) -> Path:
        name = self._folder.name
        path = self._folder / f"{name}-{saved['env_steps']}.onnx"
        with generators_kept():
            export(saved_policy(self._config, saved), self._run.path, path, Export(format="mlagents"))
        found = (
            re.fullmatch(rf"{re.escape(name)}-(\d+)\.onnx", each.name) for each in self._folder.iterdir()
        )
        written, keep = sorted(int(match[1]) for match in found if match), self._trainer.keep_checkpoints
        for steps in written[:-keep] if keep > 0 else ():
            if steps != saved["env_steps"]:
                files.remove_output(self._folder / f"{name}-{steps}.onnx")
        return path


# MERGED: Write a line and TensorBoard's events at each ``summary_freq``, with ML-Agents' tags and values

_OF_AN_UPDATE = {
    "train/learning_rate": "Policy/Learning Rate",
    "train/clip_range": "Policy/Epsilon",
    "train/policy_loss": "Losses/Policy Loss",
    "train/actor_loss": "Losses/Policy Loss",
    "train/value_loss": "Losses/Value Loss",
    "train/cloning_loss": "Losses/Pretraining Loss",
}
_OF_AN_EPISODE = {
    "signal/curiosity_loss": "Losses/Curiosity Forward Loss",
    "signal/rnd_loss": "Losses/RND Loss",
    "signal/gail_loss": "Losses/GAIL Loss",
    "selfplay/elo": "Self-play/ELO",
}
_REWARD, _GROUP, _LENGTH = (
    f"Environment/{name}" for name in ("Cumulative Reward", "Group Cumulative Reward", "Episode Length")
)
PROBES = 32
"""Entropy and value are measured on about so many steps between two summaries."""


class ConsoleSummaries(Tracker):
    """Print the mean reward of the episodes that have ended since the last line, without their group's."""

    state = "Not Training"

    def __init__(self, behavior: str, trainer: Trainer, env_steps: int = 0) -> None:
        self.env_steps = env_steps
        self._behavior = behavior
        self._trainer = trainer
        self._began = time.perf_counter()
        self._totals = Totals(with_group=True)
        self._values: defaultdict[str, list[float]] = defaultdict(list)
        self._methods = {_REWARD: Statistics.HISTOGRAM}

    def step(self, step: Step) -> None:
        extrinsic, period = self._trainer.reward_signals.extrinsic, self._trainer.summary_freq
        for own, group, steps in self._totals.record(step):
            self._values[_REWARD].append(own)
            self._values[_LENGTH].append(steps - 1)  # ML-Agents does not count the last step.
            if group is not None or self._trainer.trainer_type == "poca":
                self._values[_GROUP].append(group or 0)
            if extrinsic:
                self._values["Policy/Extrinsic Reward"].append(extrinsic.strength * (own + (group or 0)))
        self.env_steps += step.transitions
        if self.env_steps % period < step.transitions:
            self._write(self.env_steps - self.env_steps % period)
            self._values.clear()

    def _write(self, env_steps: int) -> None:
        values, seconds = self._values, time.perf_counter() - self._began
        parts = [f"[INFO] {self._behavior}", f"Step: {env_steps}", f"Time Elapsed: {seconds:.3f} s"]
        if _REWARD not in values:
            parts.append("No episode was completed since last summary")
        else:
            parts.append(f"Mean Reward: {np.mean(values[_REWARD]):.3f}")
            if _GROUP in values:
                parts.append(f"Mean Group Reward: {np.mean(values[_GROUP]):.3f}")
            else:
                parts.append(f"Std of Reward: {np.std(values[_REWARD]):.3f}")
        rating = [f"ELO: {np.mean(values['Self-play/ELO']):.3f}"] if "Self-play/ELO" in values else []
        say(". ".join([*parts, self.state, *rating]) + ".")


class Summaries(ConsoleSummaries):
    """Also write events into ``folder``. As in ML-Agents, each tag covers the steps since the last."""

    state = "Training"

    def __init__(self, model: Any, config: Config, behavior: str, trainer: Trainer, folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        super().__init__(behavior, trainer, model.num_timesteps)
        self.lessons: Mapping[str, int] = {}
        self._model = model
        self._config = config
        self._updates = model._n_updates
        self._logged: Tree = {}
        self._writer = SummaryWriter(str(folder))
        if remote := remote_of(model):
            remote.statistics.listeners.append(self._add)

    def _add(self, tag: str, value: float, method: int = Statistics.MEAN) -> None:
        if tag in self._values or len(self._values) < Statistics.MOST_NAMES:
            self._methods[tag] = method
            self._values[tag].append(value)

    def start_writer(self) -> KVWriter:
        return Relay("tensorboard", self._take_episode)

    def _take_episode(self, metrics: Tree) -> None:
        self._logged |= metrics
        for name in metrics.keys() & _OF_AN_EPISODE.keys():
            self._add(_OF_AN_EPISODE[name], metrics[name])

    def step(self, step: Step) -> None:
        if self._updates != self._model._n_updates:
            self._updates = self._model._n_updates
            self._take_update(self._logged | self._model.logger.name_to_value)
        if (self.env_steps + step.transitions) % max(
            self._trainer.summary_freq // PROBES, 1
        ) < step.transitions:
            with torch.no_grad(), generators_kept():
                self._probe(torch.as_tensor(self._model._last_obs[step.moved], device=self._model.device))
        super().step(step)

    def _take_update(self, metrics: Tree) -> None:
        model = self._model
        for name in metrics.keys() & _OF_AN_UPDATE.keys():
            self._add(_OF_AN_UPDATE[name], metrics[name])
        if not self._config.algo.off_policy:
            return self._add("Policy/Beta", model.ent_coef)
        self._add("Losses/Q1 Loss", metrics["train/critic_loss"] / 2)  # Ours is the sum of two.
        weights = (
            (model.log_ent_coef if hasattr(model, "actor") else model.policy.log_ent_coefs).exp().tolist()
        )
        for index, weight in enumerate(weights):
            kind = "Discrete" if index < len(getattr(model.policy, "sizes", ())) else "Continuous"
            self._add(f"Policy/{kind} Entropy Coeff", weight)

    def _probe(self, obs: torch.Tensor) -> None:
        model, policy = self._model, self._model.policy
        if hasattr(policy, "actor"):
            actions, log_prob = policy.actor.action_log_prob(obs)
            entropy = policy.actor.action_dist.distribution.entropy()
            value = (
                torch.cat(policy.critic(obs, actions), dim=1).amin(dim=1)
                - model.log_ent_coef.exp() * log_prob
            )
        else:
            distribution = policy.get_distribution(obs)
            entropy, value = by_part(distribution, distribution.mode())[1], policy.predict_values(obs)
            if hasattr(policy, "log_std") and not self._config.algo.off_policy:
                entropy += math.log(ACTION_SCALE)
        self._add("Policy/Entropy", entropy.mean().item())
        # Our one critic also counts what other signals give.
        if [name for name, signal in self._trainer.reward_signals if signal] == ["extrinsic"]:
            tag = "Policy/Extrinsic Value" + ("" if self._config.algo.off_policy else " Estimate")
            self._add(tag, value.mean().item())

    def _write(self, env_steps: int) -> None:
        super()._write(env_steps)
        for name in ("curiosity", "rnd", "gail"):  # ML-Agents gives these for a whole episode.
            if (reward := self._logged.get(f"signal/{name}_reward")) is not None and _LENGTH in self._values:
                self._add(f"Policy/{name.capitalize()} Reward", reward * (np.mean(self._values[_LENGTH]) + 1))
        for parameter, number in self.lessons.items():
            self._add(f"Environment/Lesson Number/{parameter}", number)
        for tag, values in self._values.items():
            method = self._methods.get(tag)
            value = (
                values[-1]
                if method == Statistics.LATEST
                else np.sum(values)
                if method == Statistics.SUM
                else np.mean(values)
            )
            self._writer.add_scalar(tag, value, env_steps)
            if method == Statistics.HISTOGRAM and np.isfinite(value):
                self._writer.add_histogram(f"{tag}_hist", np.array(values), env_steps)
        self._writer.flush()

    def finish(self) -> None:
        self._writer.close()


# MERGED: Make the trackers that keep a results folder of ``learn`` current, whichever command trains it.


def trackers_for(
    model: BaseAlgorithm, config: Config, run: Run, behavior: str, lessons: dict[str, int]
) -> list[Tracker]:
    terminal.require_extra("learn", "Writing models for Unity and TensorBoard's events")
    path = whole_of(run.path)
    file = path / CONFIGURATION if (path / CONFIGURATION).exists() else None
    trainer = read_trainer_file(Flags(file, {}, False)).trainer_of(behavior)
    folder = path / file_name(behavior)
    summaries = Summaries(model, config, behavior, trainer, folder)
    summaries.lessons = ChainMap(lessons, dict.fromkeys(config.env.reset_parameters, 0))
    return [summaries, Models(model, config, run, trainer, folder)]


def file_name(behavior: str) -> str:
    """Escape what a file's name cannot hold, such that no two behaviors share one, nor one a run's folder."""
    unfit = rf"""[\\/:*?"<>|%\x00-\x1f]|^\.|^(?=(?:{BEHAVIORS}|{CHECKPOINTS}|wandb)$)."""
    return re.sub(unfit, lambda match: f"%{ord(match[0]):02X}", behavior, flags=re.IGNORECASE)
