"""The count of env steps where agents decide apart."""

from stable_baselines3.common.callbacks import BaseCallback

from ..agents.noise import BatchNoise
from ..agents.state import scene_env


class Turnout(BaseCallback):
    """SB3 counts a step for every row. This takes back the idle ones, so it goes before other callbacks."""

    def _init_callback(self) -> None:
        self._scene = scene_env(self.model).scene

    def _on_step(self) -> bool:
        if (idle := self._scene.details.idle) is not None:
            self.model.num_timesteps -= int(idle.sum())
            if isinstance(self.model.action_noise, BatchNoise):
                self.model.action_noise.env_steps = self.model.num_timesteps
        return True
