"""This module gives each agent of a scene its own observation, reward or action wrapper."""

import gymnasium
import numpy as np

from ..errors import SceneError
from ..gym.scene import GymEnv
from ..scene import Scene
from ..step import Step
from ..types import Floats, Info, State
from .base import Factory, Shaped, apply, class_of, name_of

_KINDS = (gymnasium.ObservationWrapper, gymnasium.RewardWrapper, gymnasium.ActionWrapper)


class _Agent(GymEnv):
    """This tells its wrapper what the scene has done already."""

    obs: Floats
    outcome: tuple[float, bool, bool]

    def __init__(self, scene: Scene) -> None:
        self.observation_space = scene.observation_space
        self.action_space = scene.action_space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Floats, Info]:
        super().reset(seed=seed)
        return self.obs.copy(), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, Info]:
        return self.obs.copy(), *self.outcome, {}


class PerAgent(Shaped):
    def __init__(self, scene: Scene, factory: Factory) -> None:
        self._agents = [_Agent(scene) for _ in range(scene.num_agents)]
        self._wrappers = [_wrap(factory, agent) for agent in self._agents]
        first = self._wrappers[0]
        super().__init__(scene, self._wrappers, first.observation_space, first.action_space)

    def reset(self, seed: int | None = None) -> Floats:
        obs = self.scene.reset(seed)
        seeds = [None if seed is None else seed + agent for agent in range(self.num_agents)]
        return self._observations([self._begin(agent, obs, seed) for agent, seed in enumerate(seeds)])

    def step(self, actions: Floats) -> Step:
        actions = self.agent_spec.task_actions(self._clip(actions))
        acting = [wrapper for wrapper in self._wrappers if isinstance(wrapper, gymnasium.ActionWrapper)]
        sent = [wrapper.action(action) for wrapper, action in zip(acting, actions, strict=False)]
        inner = self.scene.step(np.array(sent) if acting else actions)
        step = inner if acting else self._as_seen(inner, actions)
        obs = step.final_obs.copy()
        for agent in np.flatnonzero(step.done).tolist():
            obs[agent] = self._begin(agent, inner.obs, None)
        return step._replace(obs=obs, task_reward=inner.own_reward)

    def _begin(self, agent: int, obs: Floats, seed: int | None) -> Floats:
        self._agents[agent].obs = obs[agent]
        first: Floats = self._wrappers[agent].reset(seed=seed)[0]
        return first

    def _as_seen(self, step: Step, actions: Floats) -> Step:
        outcomes = zip(step.reward.tolist(), step.terminated.tolist(), step.truncated.tolist(), strict=True)
        for agent, obs, outcome in zip(self._agents, step.final_obs, outcomes, strict=True):
            agent.obs, agent.outcome = obs, outcome
        results = [wrapper.step(action) for wrapper, action in zip(self._wrappers, actions, strict=True)]
        return step._replace(
            final_obs=self._observations([result[0] for result in results]),
            reward=np.array([float(result[1]) for result in results]),
        )

    def get_state(self) -> State | None:
        inner = super().get_state()
        return inner and {
            "scene": inner,
            "rng": [agent.np_random.bit_generator.state for agent in self._agents],
        }

    def set_state(self, state: State) -> None:
        super().set_state(state["scene"])
        for agent, rng in zip(self._agents, state["rng"], strict=True):
            agent.np_random.bit_generator.state = rng


def _wrap(factory: Factory, agent: _Agent) -> GymEnv:
    kind = class_of(factory)
    wrapper = apply(factory, agent) if kind is None or issubclass(kind, _KINDS) else None
    if isinstance(wrapper, _KINDS) and wrapper.env is agent:
        return wrapper
    raise SceneError(
        f"{name_of(factory)} cannot wrap a scene that steps all its agents at once. Such a scene takes a "
        "gymnasium.vector.VectorWrapper, or for each agent an ObservationWrapper, RewardWrapper "
        "or ActionWrapper."
    )
