"""Adapters that present a ``Scene`` as a Gymnasium env or vector env."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from .errors import SceneError
from .scene import Scene
from .step import Array, Flags, Floats, Image, Info, Step

if TYPE_CHECKING:
    from .render import Window

RENDER_MODES = ["human", "rgb_array"]


class Viewer:
    """Gymnasium's render modes, implemented for a ``Scene``."""

    def __init__(self, scene: Scene, mode: str | None) -> None:
        if mode is not None and mode not in RENDER_MODES:
            raise ValueError(f"render_mode must be one of {RENDER_MODES}, not {mode!r}.")
        self._scene = scene
        self._mode = mode
        self._window: Window | None = None
        if mode == "human":
            from . import render

            self._window = render.Window.from_scene(scene)

    def refresh(self) -> None:
        """Redraw the window in "human" mode, and close it if the user has quit."""
        if self._window and not self._window.follow(self._scene.render):
            self.close()

    def render(self) -> Image | None:
        return self._scene.render() if self._mode == "rgb_array" else None

    def close(self) -> None:
        if self._window:
            self._window.close()
        self._window = None


class SceneEnv(gymnasium.Env[Array, Any]):
    """Gymnasium env for a ``Scene`` that has a single agent.

    :param scene: the scene to adapt; it is closed with this env
    :param render_mode: "human", "rgb_array" or None

    Example:
        >>> from sb3_control.wrappers import GymScene, SceneEnv
        >>> env = SceneEnv(GymScene("Pendulum-v1"))
        >>> obs, info = env.reset(seed=0)
        >>> obs.shape
        (3,)
    """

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
        self._next_obs: Floats | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        # When an episode ends, the scene has already reset itself.
        obs = self._next_obs if seed is None and self._next_obs is not None else self.scene.reset(seed)
        self._next_obs = None
        self._viewer.refresh()
        return obs[0], {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, Info]:
        step = self.scene.step(np.asarray(action)[None])
        self._next_obs = step.obs if step.done[0] else None
        self._viewer.refresh()
        info = {"broken": True} if step.broken else dict(*step.infos)
        terminated, truncated = bool(step.terminated[0]), bool(step.truncated[0])
        return step.final_obs[0], float(step.reward[0]), terminated, truncated, info

    def render(self) -> Image | None:
        return self._viewer.render()

    def close(self) -> None:
        self._viewer.close()
        self.scene.close()


class SceneVectorEnv(VectorEnv[Floats, Floats, Array]):
    """Gymnasium vector env with one sub-environment per agent of a ``Scene``.

    ``reset`` takes one seed for all agents, not a list.

    :param scene: the scene to adapt; it is closed with this env
    :param render_mode: "human", "rgb_array" or None
    :param autoreset_mode: a scene natively resets in the same step. The other modes hold an agent back while
        the rest continue, which a Unity player can do only if all its agents' episodes end together.

    Example:
        >>> from sb3_control.wrappers import GymScene, SceneVectorEnv
        >>> env = SceneVectorEnv(GymScene("Pendulum-v1", num_agents=4))
        >>> obs, infos = env.reset(seed=0)
        >>> obs.shape
        (4, 3)
    """

    metadata = {**SceneEnv.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(
        self,
        scene: Scene,
        render_mode: str | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    ) -> None:
        self.scene = scene
        self.render_mode = render_mode
        self.num_envs = scene.num_agents
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self.metadata, "render_fps": scene.steps_per_second}
        self.metadata["autoreset_mode"] = self.autoreset_mode
        self.single_observation_space = scene.observation_space
        self.single_action_space = scene.action_space
        self.observation_space = batch_space(scene.observation_space, self.num_envs)
        self.action_space = batch_space(scene.action_space, self.num_envs)
        self._viewer = Viewer(scene, render_mode)
        self._latest: Step | None = None
        self._ended: Flags = np.zeros(self.num_envs, bool)
        """Agents that the scene has already reset, but whose first observation the caller has not seen."""

    def reset(
        self, *, seed: int | list[int | None] | None = None, options: Info | None = None
    ) -> tuple[Floats, Info]:
        if isinstance(seed, list | tuple | np.ndarray):
            if any(value is not None for value in seed):
                raise ValueError("A scene takes one seed for all its agents, not a list of seeds.")
            seed = None
        mask = self._get_reset_mask(options)
        if mask.all() or self._latest is None:
            super().reset(seed=seed)
            self._latest = self.scene.begin(seed)
        elif seed is not None:
            raise ValueError("A seed restarts the whole scene, so it cannot come with a partial reset_mask.")
        elif (running := mask & ~self._ended).any():
            self._latest = self._latest._replace(obs=self._restart(running))
        self._ended = self._ended & ~mask
        self._viewer.refresh()
        return self._get_obs(), {}

    def step(self, actions: Floats) -> tuple[Floats, Floats, Flags, Flags, Info]:
        step = self._step_with_resets(actions) if self._ended.any() else self.scene.step(actions)
        self._latest = step
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            self._ended = step.done
        self._viewer.refresh()
        return self._get_obs(), step.reward, step.terminated, step.truncated, self._get_infos(step)

    def _get_reset_mask(self, options: Info | None) -> Flags:
        mask = np.asarray((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if mask.shape != (self.num_envs,) or mask.dtype != bool or not mask.any():
            raise ValueError(f"reset_mask must hold {self.num_envs} booleans, at least one of them True.")
        return mask

    def _step_with_resets(self, actions: Floats) -> Step:
        """Step in ``NEXT_STEP`` mode: finished agents ignore their actions and get a first observation."""
        ended = self._ended
        if self.autoreset_mode is AutoresetMode.DISABLED:
            raise ResetNeeded("An agent has ended: reset it with options={'reset_mask': ...}.")
        if ended.all() and self._latest:
            return Step.first(self._latest.obs)
        actions = np.array(actions)
        actions[ended] = 0
        step = self.scene.step(actions)
        return step._replace(
            obs=self._restart(ended),
            reward=np.where(ended, 0.0, step.reward),
            terminated=step.terminated & ~ended,
            truncated=step.truncated & ~ended,
        )

    def _restart(self, agents: Flags) -> Floats:
        first = self.scene.begin(agents=agents)
        if (first.cut & ~agents).any():
            raise SceneError(
                f"A {self.scene.backend} scene restarts all its agents or none. "
                "Use autoreset_mode=SAME_STEP, and no reset_mask."
            )
        return first.obs

    def _get_obs(self) -> Floats:
        assert self._latest
        return np.where(self._ended[:, None], self._latest.final_obs, self._latest.obs)

    def _get_infos(self, step: Step) -> Info:
        infos: Info = {}
        for agent in np.flatnonzero(step.done).tolist():
            info: Info = {"broken": True} if step.each(step.void)[agent] else {}
            if self.autoreset_mode is AutoresetMode.SAME_STEP:
                info |= {"final_obs": step.final_obs[agent], "final_info": {}}
            infos = self._add_info(infos, info, agent)
        return infos

    def render(self) -> tuple[Image] | None:
        """Return one frame of the whole scene, in a tuple."""
        frame = self._viewer.render()
        return None if frame is None else (frame,)

    def close_extras(self, **kwargs: object) -> None:
        self._viewer.close()
        self.scene.close()
