"""Trackers that write the outputs of ``mlagents-learn``: models, console lines and TensorBoard events.

They keep the results folder of a ``learn`` run up to date, whichever command trains it.
"""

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

from ..agents.checkpoint import get_remote, policy_state, preserve_rng
from ..agents.mlagents import ACTION_SCALE
from ..config.commands import Export
from ..config.fields import Tree
from ..config.schema import Config
from ..errors import UserError
from ..policy.export import export
from ..policy.load import build_saved_policy
from ..runs.directory import BEHAVIORS, CHECKPOINTS, CONFIGURATION, FORMAT_VERSION, Run, get_root_run_dir
from ..runs.storage import serialize_state
from ..scoring.scoreboard import EpisodeTotals
from ..tracking.base import Tracker
from ..tracking.relay import Relay
from ..utils import files, terminal
from ..utils.terminal import log, say
from ..wrappers import State, Statistics, Step
from .reading import Flags, read_trainer_file
from .settings import Trainer

# TensorBoard tags of ML-Agents, by the name of our metric
_UPDATE_TAGS = {
    "train/learning_rate": "Policy/Learning Rate",
    "train/clip_range": "Policy/Epsilon",
    "train/policy_loss": "Losses/Policy Loss",
    "train/actor_loss": "Losses/Policy Loss",
    "train/value_loss": "Losses/Value Loss",
    "train/baseline_loss": "Losses/Baseline Loss",
    "train/cloning_loss": "Losses/Pretraining Loss",
}
_EPISODE_TAGS = {
    "signal/curiosity_loss": "Losses/Curiosity Forward Loss",
    "signal/rnd_loss": "Losses/RND Loss",
    "signal/gail_loss": "Losses/GAIL Loss",
    "selfplay/elo": "Self-play/ELO",
}
_REWARD, _GROUP, _LENGTH = (
    f"Environment/{name}" for name in ("Cumulative Reward", "Group Cumulative Reward", "Episode Length")
)
PROBES_PER_SUMMARY = 32
"""Approximate number of steps between two summaries at which entropy and value are measured."""


class ModelExporter(Tracker):
    """Exporter of a behavior's ONNX models for Unity, to the paths that ``mlagents-learn`` uses.

    ``folder`` gets a model at each ``checkpoint_interval``. The final one is also copied next to ``folder``.
    """

    def __init__(
        self, model: BaseAlgorithm, config: Config, run: Run, trainer: Trainer, folder: Path
    ) -> None:
        self._model = model
        self._config = config
        self._run = run
        self._trainer = trainer
        self._folder = folder

    def step(self, step: Step) -> None:
        env_steps, interval = self._model.num_timesteps, self._trainer.steps_per_checkpoint
        is_due = env_steps // interval > (env_steps - step.transitions) // interval
        if is_due and env_steps < self._trainer.max_steps:
            try:
                self._export(policy_state(self._model))
            except UserError as error:
                log.warning("%s Training continues.", error)

    def finish(self) -> None:
        """Export the last saved policy. After a failure, that is the last valid one."""
        if self._run.checkpoints():
            last, saved = self._folder.with_name(f"{self._folder.name}.onnx"), self._run.policy("last")
            files.write_output(last, self._export(saved).read_bytes(), files.ANY_CONTENT)
            say(f"[INFO] Exported {last}, the policy of step {saved['env_steps']}.")

    def _export(self, saved: State) -> Path:
        """Write a policy to ``NAME-STEP.onnx``, and to ``NAME-STEP.pt`` to start from. Return the first."""
        name, env_steps = self._folder.name, saved["env_steps"]
        path = self._folder / f"{name}-{env_steps}.onnx"
        if env_steps == self._run.meta.get("first_step") and path.exists():  # It is mlagents-learn's.
            return path
        with preserve_rng():
            export(build_saved_policy(self._config, saved), self._run.path, path, Export(format="mlagents"))
        labels = {"format_version": FORMAT_VERSION, "behavior": self._run.meta["behavior"]}
        files.write_output(path.with_suffix(".pt"), serialize_state(saved | labels), files.ANY_CONTENT)
        # Remove the models beyond keep_checkpoints, but never the one just written.
        pattern = re.compile(rf"{re.escape(name)}-(\d+)\.onnx")
        matches = (pattern.fullmatch(file.name) for file in self._folder.iterdir())
        written, keep = sorted(int(match[1]) for match in matches if match), self._trainer.keep_checkpoints
        for steps in written[:-keep] if keep > 0 else ():
            if steps != env_steps:
                for suffix in ("onnx", "pt"):
                    files.remove_output(self._folder / f"{name}-{steps}.{suffix}")
        return path


class ConsoleSummaries(Tracker):
    """Console line in the format of ML-Agents, printed every ``summary_freq`` steps.

    It gives the mean return of the agent episodes that ended since the last line, without group rewards.
    """

    state = "Not Training"

    def __init__(self, behavior: str, trainer: Trainer, env_steps: int = 0) -> None:
        self.env_steps = env_steps
        self._behavior = behavior
        self._trainer = trainer
        self._start_time = time.perf_counter()
        self._totals = EpisodeTotals(with_group=True)
        self._values: defaultdict[str, list[float]] = defaultdict(list)
        self._aggregations = {_REWARD: Statistics.HISTOGRAM}

    def step(self, step: Step) -> None:
        extrinsic, period = self._trainer.reward_signals.extrinsic, self._trainer.summary_freq
        for reward, group, steps in self._totals.record(step):
            self._values[_REWARD].append(reward)
            self._values[_LENGTH].append(steps - 1)  # ML-Agents does not count the last step.
            if group is not None or self._trainer.trainer_type == "poca":
                self._values[_GROUP].append(group or 0)
            if extrinsic:
                self._values["Policy/Extrinsic Reward"].append(extrinsic.strength * (reward + (group or 0)))
        self.env_steps += step.transitions
        if self.env_steps % period < step.transitions:
            self._write(self.env_steps - self.env_steps % period)
            self._values.clear()

    def _write(self, env_steps: int) -> None:
        values, seconds = self._values, time.perf_counter() - self._start_time
        parts = [f"[INFO] {self._behavior}", f"Step: {env_steps}", f"Time Elapsed: {seconds:.3f} s"]
        if _REWARD not in values:
            parts.append("No episode was completed since last summary")
        else:
            parts.append(f"Mean Reward: {np.mean(values[_REWARD]):.3f}")
            if _GROUP in values:
                parts.append(f"Mean Group Reward: {np.mean(values[_GROUP]):.3f}")
            else:
                parts.append(f"Std of Reward: {np.std(values[_REWARD]):.3f}")
        elo = [f"ELO: {np.mean(values['Self-play/ELO']):.3f}"] if "Self-play/ELO" in values else []
        say(". ".join([*parts, self.state, *elo]) + ".")


class Summaries(ConsoleSummaries):
    """Console lines, plus TensorBoard events in ``folder`` with the tags and values of ML-Agents.

    As in ML-Agents, each value covers the steps since the previous summary.
    """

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
        if remote := get_remote(model):
            remote.statistics.listeners.append(self._add)

    def _add(self, tag: str, value: float, method: int = Statistics.MEAN) -> None:
        """Add a value to the next summary. The number of distinct tags is limited.

        :param method: how the values of this tag are aggregated, as a constant of ``Statistics``
        """
        if tag in self._values or len(self._values) < Statistics.MAX_NAMES:
            self._aggregations[tag] = method
            self._values[tag].append(value)

    def start_writer(self) -> KVWriter:
        return Relay("tensorboard", self._record_episode)

    def _record_episode(self, metrics: Tree) -> None:
        self._logged |= metrics
        for name in metrics.keys() & _EPISODE_TAGS.keys():
            self._add(_EPISODE_TAGS[name], metrics[name])

    def step(self, step: Step) -> None:
        if self._updates != self._model._n_updates:
            self._updates = self._model._n_updates
            self._record_update(self._logged | self._model.logger.name_to_value)
        period = max(self._trainer.summary_freq // PROBES_PER_SUMMARY, 1)
        if (self.env_steps + step.transitions) % period < step.transitions:
            with torch.no_grad(), preserve_rng():
                obs = torch.as_tensor(self._model._last_obs[step.moved], device=self._model.device)
                self._record_entropy_and_value(obs)
        super().step(step)

    def _record_update(self, metrics: Tree) -> None:
        """Record the losses and coefficients of the latest update."""
        model = self._model
        for name in metrics.keys() & _UPDATE_TAGS.keys():
            self._add(_UPDATE_TAGS[name], metrics[name])
        if not self._config.algo.off_policy:
            return self._add("Policy/Beta", model.ent_coef)
        self._add("Losses/Q1 Loss", metrics["train/critic_loss"] / 2)  # Ours sums two critics.
        log_ent_coefs = model.log_ent_coef if hasattr(model, "actor") else model.policy.log_ent_coefs
        for index, ent_coef in enumerate(log_ent_coefs.exp().tolist()):
            kind = "Discrete" if index < len(getattr(model.policy, "sizes", ())) else "Continuous"
            self._add(f"Policy/{kind} Entropy Coeff", ent_coef)

    def _record_entropy_and_value(self, obs: torch.Tensor) -> None:
        model, policy = self._model, self._model.policy
        if hasattr(policy, "actor"):  # Continuous SAC
            actions, log_prob = policy.actor.action_log_prob(obs)
            entropy = policy.actor.action_dist.distribution.entropy()
            min_q = torch.cat(policy.critic(obs, actions), dim=1).amin(dim=1)
            value = min_q - model.log_ent_coef.exp() * log_prob
        else:
            distribution, value = policy.get_distribution(obs), policy.predict_values(obs)
            entropy = distribution.entropy()
            if isinstance(gaussian := distribution.distribution, torch.distributions.Normal):
                # ML-Agents takes the mean over the continuous actions, and not their sum.
                entropy += gaussian.entropy().mean(dim=1) - gaussian.entropy().sum(dim=1)
            if hasattr(policy, "log_std") and not self._config.algo.off_policy:
                # ML-Agents reports the entropy of its actions before they are scaled down.
                entropy += math.log(ACTION_SCALE)
        self._add("Policy/Entropy", entropy.mean().item())
        # One critic covers all reward signals, so its value is extrinsic only if there is no other signal.
        if [name for name, signal in self._trainer.reward_signals if signal] == ["extrinsic"]:
            tag = "Policy/Extrinsic Value" + ("" if self._config.algo.off_policy else " Estimate")
            self._add(tag, value.mean().item())

    def _write(self, env_steps: int) -> None:
        super()._write(env_steps)
        for name in ("curiosity", "rnd", "gail"):  # ML-Agents reports these per episode, not per step.
            if (reward := self._logged.get(f"signal/{name}_reward")) is not None and _LENGTH in self._values:
                self._add(f"Policy/{name.capitalize()} Reward", reward * (np.mean(self._values[_LENGTH]) + 1))
        for parameter, number in self.lessons.items():
            self._add(f"Environment/Lesson Number/{parameter}", number)
        for tag, values in self._values.items():
            method = self._aggregations.get(tag)
            if method == Statistics.LATEST:
                value = values[-1]
            else:
                value = float(np.sum(values) if method == Statistics.SUM else np.mean(values))
            self._writer.add_scalar(tag, value, env_steps)
            if method == Statistics.HISTOGRAM and np.isfinite(value):
                self._writer.add_histogram(f"{tag}_hist", np.array(values), env_steps)
        self._writer.flush()

    def finish(self) -> None:
        self._writer.close()


def make_trackers(
    model: BaseAlgorithm, config: Config, run: Run, behavior: str, lessons: dict[str, int]
) -> list[Tracker]:
    """Create the trackers of one behavior, with the settings in the run's ``configuration.yaml``.

    :param lessons: the current lesson number of each parameter, which is read anew at every summary
    """
    terminal.require_extra("learn", "Writing models for Unity and TensorBoard's events")
    path = get_root_run_dir(run.path)
    file = path / CONFIGURATION if (path / CONFIGURATION).exists() else None
    trainer = read_trainer_file(Flags(file, {}, False)).get_trainer(behavior)
    folder = path / escape_file_name(behavior)
    summaries = Summaries(model, config, behavior, trainer, folder)
    summaries.lessons = ChainMap(lessons, dict.fromkeys(config.env.reset_parameters, 0))
    return [summaries, ModelExporter(model, config, run, trainer, folder)]


def escape_file_name(behavior: str) -> str:
    """Turn a behavior name into a file name by percent-encoding unsafe characters.

    No two behaviors get the same name, and none gets the name of one of the run's own folders.
    """
    unsafe = rf"""[\\/:*?"<>|%\x00-\x1f]|^\.|^(?=(?:{BEHAVIORS}|{CHECKPOINTS}|wandb)$)."""
    return re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", behavior, flags=re.IGNORECASE)
