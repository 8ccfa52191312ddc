"""This tracker writes a behaviour's models for Unity, where ``mlagents-learn`` has them."""

import logging
import re
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm

from .. import agents, outputs
from ..agents.process import generators_kept
from ..config.commands import Export
from ..config.schema import Config
from ..errors import UserError
from ..policy.export import export
from ..policy.loaders.run import saved_policy
from ..runs.directory import Run
from ..terminal import say
from ..tracking.base import Tracker
from ..wrappers import State, Step
from .settings import Trainer

log = logging.getLogger("sb3_control")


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
                self._export(agents.policy_state(self._model))
            except UserError as error:
                log.warning("%s Training goes on.", error)

    def finish(self) -> None:
        """After a failure, this is the last policy that was sound."""
        if self._run.checkpoints():
            last, saved = self._folder.with_name(f"{self._folder.name}.onnx"), self._run.policy("last")
            outputs.write(last, self._export(saved).read_bytes(), outputs.ANY)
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
                outputs.remove(self._folder / f"{name}-{steps}.onnx")
        return path
