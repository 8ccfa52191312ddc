"""A scene as a Gymnasium environment or vector environment."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from .scene import Flags, Floats, Image, Scene, SceneError

if TYPE_CHECKING:
    from .window import Window

RENDER_MODES = ["human", "rgb_array"]


class _Viewer:
    """Gymnasium's render modes for a scene."""

    def __init__(self, scene: Scene, mode: str | None) -> None:
        if mode is not None and mode not in RENDER_MODES:
            raise ValueError(f"render_mode must be one of {RENDER_MODES}, not {mode!r}.")
        self._scene, self._mode = scene, mode
        self._window: Window | None = None
        if mode == "human":
            from . import window

            self._window = window.Window("sb3_control", scene.steps_per_second)

    def refresh(self) -> None:
        if self._window and not self._window.show(self._scene.render()):
            self.close()

    def render(self) -> Image | None:
        return self._scene.render() if self._mode == "rgb_array" else None

    def close(self) -> None:
        if self._window:
            self._window.close()
        self._window = None


class SceneEnv(gymnasium.Env[Any, Any]):
    """A scene of one agent as a plain Gymnasium environment."""

    metadata = {"render_modes": RENDER_MODES, "render_fps": 30}  # noqa: RUF012

    def __init__(self, scene: Scene, render_mode: str | None = None) -> None:
        if scene.num_agents != 1:
            scene.close()
            raise SceneError(f"This scene has {scene.num_agents} agents: use SceneVectorEnv or SceneVecEnv.")
        self.scene, self.render_mode = scene, render_mode
        self.metadata = {**self.metadata, "render_fps": scene.steps_per_second}
        self.observation_space, self.action_space = scene.observation_space, scene.action_space
        self._viewer = _Viewer(scene, render_mode)
        self._next_life: Floats | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        # After an end, the scene has begun the next life already.
        obs = self._next_life if seed is None and self._next_life is not None else self.scene.reset(seed)
        self._next_life = None
        self._viewer.refresh()
        return obs[0], {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        step = self.scene.step(np.asarray(action)[None])
        self._next_life = step.obs if step.done[0] else None
        self._viewer.refresh()
        info = {"broken": True} if step.broken else {}
        return (
            step.final_obs[0],
            float(step.reward[0]),
            bool(step.terminated[0]),
            bool(step.truncated[0]),
            info,
        )

    def render(self) -> Any:
        return self._viewer.render()

    def close(self) -> None:
        self._viewer.close()
        self.scene.close()


class SceneVectorEnv(VectorEnv[Floats, Floats, Any]):
    """A scene as a Gymnasium vector environment that resets in the same step."""

    metadata = {**SceneEnv.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, scene: Scene, render_mode: str | None = None) -> None:
        self.scene, self.render_mode, self.num_envs = scene, render_mode, scene.num_agents
        self.metadata = {**self.metadata, "render_fps": scene.steps_per_second}
        self.single_observation_space = scene.observation_space
        self.single_action_space = scene.action_space
        self.observation_space = batch_space(scene.observation_space, self.num_envs)
        self.action_space = batch_space(scene.action_space, self.num_envs)
        self._viewer = _Viewer(scene, render_mode)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        obs = self.scene.reset(seed)
        self._viewer.refresh()
        return obs, {}

    def step(self, actions: Floats) -> tuple[Floats, Floats, Flags, Flags, dict[str, Any]]:
        step = self.scene.step(actions)
        infos: dict[str, Any] = {}
        for agent in np.flatnonzero(step.done).tolist():
            ending = {"final_obs": step.final_obs[agent], "final_info": {}}
            infos = self._add_info(infos, ending | ({"broken": True} if step.broken else {}), agent)
        self._viewer.refresh()
        return step.obs, step.reward, step.terminated, step.truncated, infos

    def render(self) -> Any:
        """One picture of the whole scene, in a tuple."""
        frame = self._viewer.render()
        return None if frame is None else (frame,)

    def close_extras(self, **kwargs: Any) -> None:
        self._viewer.close()
        self.scene.close()
