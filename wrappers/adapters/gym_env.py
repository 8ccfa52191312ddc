"""This adapter presents a scene as a Gymnasium environment."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np

from ..errors import SceneError
from ..scene import Scene
from ..types import Array, Floats, Image, Info

if TYPE_CHECKING:
    from ..render.window import Window

RENDER_MODES = ["human", "rgb_array"]


class Viewer:
    """These are Gymnasium's render modes for a scene."""

    def __init__(self, scene: Scene, mode: str | None) -> None:
        if mode is not None and mode not in RENDER_MODES:
            raise ValueError(f"render_mode must be one of {RENDER_MODES}, not {mode!r}.")
        self._scene = scene
        self._mode = mode
        self._window: Window | None = None
        if mode == "human":
            from ..render import window

            self._window = window.Window.onto(scene)

    def refresh(self) -> None:
        if self._window and not self._window.follow(self._scene.render):
            self.close()

    def render(self) -> Image | None:
        return self._scene.render() if self._mode == "rgb_array" else None

    def close(self) -> None:
        if self._window:
            self._window.close()
        self._window = None


class SceneEnv(gymnasium.Env[Array, Any]):
    """This is a scene of one agent as a plain Gymnasium environment."""

    metadata = {"render_modes": RENDER_MODES, "render_fps": 30}  # noqa: RUF012

    def __init__(self, scene: Scene, render_mode: str | None = None) -> None:
        if scene.num_agents != 1:
            scene.close()
            raise SceneError(f"This scene has {scene.num_agents} agents: use SceneVectorEnv or SceneVecEnv.")
        self.scene = scene
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": scene.steps_per_second}
        self.observation_space = scene.observation_space
        self.action_space = scene.action_space
        self._viewer = Viewer(scene, render_mode)
        self._next_life: Floats | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        # After an end, the scene has begun the next life already.
        obs = self._next_life if seed is None and self._next_life is not None else self.scene.reset(seed)
        self._next_life = None
        self._viewer.refresh()
        return obs[0], {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, Info]:
        step = self.scene.step(np.asarray(action)[None])
        self._next_life = step.obs if step.done[0] else None
        self._viewer.refresh()
        info = {"broken": True} if step.broken else dict(*step.infos)
        return (
            step.final_obs[0],
            float(step.reward[0]),
            bool(step.terminated[0]),
            bool(step.truncated[0]),
            info,
        )

    def render(self) -> Image | None:
        return self._viewer.render()

    def close(self) -> None:
        self._viewer.close()
        self.scene.close()
