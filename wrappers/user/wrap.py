"""Apply the user's Gymnasium wrappers.

A Gymnasium env takes any wrapper, with one instance per parallel env. Every ``Scene`` takes vector wrappers,
and per-agent observation, reward and action wrappers.
"""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium.spaces import flatten
from gymnasium.vector import AutoresetMode, VectorObservationWrapper, VectorWrapper
from gymnasium.vector.utils import iterate

from ..errors import SceneError
from ..gym.contract import ContractChecker, GymEnv
from ..gym.scene import GymScene
from ..gymnasium_env import SceneVectorEnv
from ..scene import Scene
from ..spec import AgentSpec
from ..step import Array, Flags, Floats, Info, State, Step
from .base import (
    Factory,
    RawRecorder,
    RawView,
    UserWrapped,
    apply_wrapper,
    get_name,
    get_wrapper_class,
    is_vector,
)

_PER_AGENT_WRAPPERS = (gymnasium.ObservationWrapper, gymnasium.RewardWrapper, gymnasium.ActionWrapper)


class _EnvRecorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Innermost wrapper that records the raw env, however many steps the outer wrappers take at once."""

    total = 0.0
    """Sum of the rewards since the last ``pop_reward``."""
    _episode_return = 0.0
    is_vector = False
    """Whether rewards are vectors, as in MO-Gymnasium. The score is then the wrappers' scalar reward."""
    obs: object = None
    action: object = None
    steps = 0
    """Number of steps since the last ``pop_reward``."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.obs = copy.deepcopy(obs)  # A wrapper may modify it in place.
        self._episode_return = 0.0
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.obs = copy.deepcopy(obs)
        self.action = action
        self.steps += 1
        self.is_vector = not isinstance(reward, float)  # The checker has made any scalar a float.
        scalar = float(np.asarray(reward).sum() if self.is_vector else reward)
        self.total += scalar
        self._episode_return += scalar
        return obs, reward, terminated, truncated, info

    def get_progress(self) -> Array:
        return np.append(np.asarray(flatten(self.observation_space, self.obs), float), self._episode_return)

    def pop_reward(self) -> float:
        total = self.total
        self.total = 0.0
        self.steps = 0
        return total


class WrappedGymScene(GymScene):
    """``GymScene`` with the user's wrappers around each env. Scores use the raw rewards."""

    def __init__(self, env_id: str, num_agents: int, factories: Sequence[Factory], /, **kwargs: Any) -> None:
        self._factories = factories
        self._is_in_step = True
        self._recorders: list[_EnvRecorder] = []
        self._layers: list[list[object]] = [[] for _ in factories]
        super().__init__(env_id, num_agents, **kwargs)

    def _make_env(self, env_id: str, kwargs: Info) -> GymEnv:
        self._recorders.append(_EnvRecorder(super()._make_env(env_id, kwargs)))
        env: GymEnv = self._recorders[-1]
        env.set_wrapper_attr("allow_vector_reward", True)
        for factory, layer in zip(self._factories, self._layers, strict=True):
            wrapped = apply_wrapper(factory, env)
            if not isinstance(wrapped, gymnasium.Env):
                raise SceneError(
                    f"The wrapper {get_name(factory)} returns no Gymnasium env, but {wrapped!r:.60}."
                )
            layer.append(wrapped)
            env = wrapped
        return ContractChecker(env, f"The wrapper {get_name(self._factories[-1])}")

    def _step_env(self, agent: int, action: Array, env_action: Array) -> tuple[float, bool, bool, Info]:
        result = super()._step_env(agent, action, env_action)
        self._is_in_step &= self._recorders[agent].steps == 1
        total = self._recorders[agent].pop_reward()
        self._raw_rewards[agent] = result[0] if self._recorders[agent].is_vector else total
        return result

    def advance(self, actions: Floats) -> Step:
        self._raw_rewards = np.zeros(self.num_agents)
        return super().advance(actions)._replace(task_reward=self._raw_rewards)

    def _get_progress(self) -> list[Array]:
        return [env.get_progress() for env in self._recorders] if self.raw_view() else super()._get_progress()

    def set_state(self, state: State) -> None:
        self._raw_rewards = np.zeros(self.num_agents)
        super().set_state(state)

    def raw_view(self) -> RawView | None:
        recorder = self._recorders[0]
        try:
            spec = AgentSpec(recorder.observation_space, recorder.action_space, masked=self.agent_spec.masked)
        except SceneError:
            return None
        action = np.zeros(spec.action_size) if recorder.action is None else np.asarray(recorder.action)
        flat_action = spec.to_flat_actions(action[None]).ravel()
        return RawView(spec, spec.vector(recorder.obs), flat_action, self._is_in_step)

    def gym_wrappers(self) -> list[Sequence[object]]:
        return list(self._layers)


class _AgentEnv(GymEnv):
    """Mock env that replays one agent's part of the scene's latest step to its wrapper."""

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


class PerAgentWrapped(UserWrapped):
    """Scene with an instance of an observation, reward or action wrapper for each agent."""

    state_fields = ("scene", "_rng")

    def __init__(self, scene: Scene, factory: Factory) -> None:
        self._agents = [_AgentEnv(scene) for _ in range(scene.num_agents)]
        self._wrappers = [_wrap_agent(factory, agent) for agent in self._agents]
        first = self._wrappers[0]
        super().__init__(scene, self._wrappers, first.observation_space, first.action_space)

    def begin(self, seed: int | None = None, agents: Flags | None = None) -> Step:
        step = self.scene.begin(seed)  # A wrapped scene resets all its agents or none.
        seeds = [None if seed is None else seed + agent for agent in range(self.num_agents)]
        obs = self._flatten([self._reset_wrapper(agent, step.obs, seed) for agent, seed in enumerate(seeds)])
        return step._replace(obs=obs, final_obs=obs)

    def step(self, actions: Floats) -> Step:
        actions = self.agent_spec.to_env_actions(self._clip(actions))
        action_wrappers = [each for each in self._wrappers if isinstance(each, gymnasium.ActionWrapper)]
        sent = [wrapper.action(action) for wrapper, action in zip(action_wrappers, actions, strict=False)]
        inner = self.scene.step(np.array(sent) if action_wrappers else actions)
        step = inner if action_wrappers else self._step_wrappers(inner, actions)
        obs = step.final_obs.copy()
        for agent in np.flatnonzero(step.done).tolist():
            obs[agent] = self._reset_wrapper(agent, inner.obs, None)
        return step._replace(obs=obs, task_reward=inner.raw_reward)

    def _reset_wrapper(self, agent: int, obs: Floats, seed: int | None) -> Floats:
        self._agents[agent].obs = obs[agent]
        first: Floats = self._wrappers[agent].reset(seed=seed)[0]
        return first

    def _step_wrappers(self, step: Step, actions: Floats) -> Step:
        """Pass the step's final observations and rewards through the wrappers."""
        outcomes = zip(step.reward.tolist(), step.terminated.tolist(), step.truncated.tolist(), strict=True)
        for agent, obs, outcome in zip(self._agents, step.final_obs, outcomes, strict=True):
            agent.obs, agent.outcome = obs, outcome
        results = [wrapper.step(action) for wrapper, action in zip(self._wrappers, actions, strict=True)]
        final_obs = self._flatten(result[0] for result in results)
        return step._replace(final_obs=final_obs, reward=np.array([float(result[1]) for result in results]))

    @property
    def _rng(self) -> list[State]:
        return [dict(agent.np_random.bit_generator.state) for agent in self._agents]

    @_rng.setter
    def _rng(self, states: list[State]) -> None:
        for agent, state in zip(self._agents, states, strict=True):
            agent.np_random.bit_generator.state = state


def _wrap_agent(factory: Factory, agent: _AgentEnv) -> GymEnv:
    cls = get_wrapper_class(factory)
    wrapper = apply_wrapper(factory, agent) if cls is None or issubclass(cls, _PER_AGENT_WRAPPERS) else None
    if isinstance(wrapper, _PER_AGENT_WRAPPERS) and wrapper.env is agent:
        return wrapper
    raise SceneError(
        f"{get_name(factory)} cannot wrap a scene that steps all its agents at once. Such a scene takes a "
        "gymnasium.vector.VectorWrapper, or for each agent an ObservationWrapper, RewardWrapper "
        "or ActionWrapper."
    )


class _SourceEnv(SceneVectorEnv):
    """Vector env beneath a vector wrapper. It exposes the latest ``Step``, and never closes the scene."""

    @property
    def latest(self) -> Step:
        assert self._latest
        return self._latest

    def step(self, actions: Floats) -> tuple[Floats, Floats, Flags, Flags, Info]:
        obs, reward, terminated, truncated, infos = super().step(actions)
        # A wrapper may modify them in place.
        return obs, reward.copy(), terminated.copy(), truncated.copy(), infos

    def close_extras(self, **kwargs: object) -> None:
        pass


class VectorWrapped(UserWrapped):
    """Scene under a Gymnasium vector wrapper."""

    state_fields = ("scene", "_obs")

    def __init__(self, scene: Scene, factory: Factory) -> None:
        self._source = _SourceEnv(scene)
        if issubclass(get_wrapper_class(factory) or object, VectorObservationWrapper):
            # These reject SAME_STEP only because they would miss final observations, which we pass to them.
            self._source.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP
        wrapper = apply_wrapper(factory, self._source)
        assert isinstance(wrapper, VectorWrapper)
        self._wrapper = wrapper
        super().__init__(scene, [wrapper], wrapper.single_observation_space, wrapper.single_action_space)
        self._obs: Floats = np.zeros((self.num_agents, *self.observation_space.shape), np.float32)

    def begin(self, seed: int | None = None, agents: Flags | None = None) -> Step:
        self._obs = self._flatten_batch(self._wrapper.reset(seed=seed)[0])
        return self._source.latest._replace(obs=self._obs, final_obs=self._obs)

    def step(self, actions: Floats) -> Step:
        actions = self.agent_spec.to_env_actions(self._clip(actions))
        obs, reward, terminated, truncated, infos = self._wrapper.step(actions)
        inner = self._source.latest
        if not np.array_equal(terminated | truncated, inner.done):
            raise SceneError(
                f"The wrapper {type(self._wrapper).__name__} changes when episodes end, and so the scores. "
                "Use env.max_episode_steps for shorter episodes."
            )
        obs = self._flatten_batch(obs)
        final_obs = obs.copy()
        if inner.done.any():
            final_obs[inner.done] = self._get_final_obs(inner, obs, infos)
        self._obs = obs
        return inner._replace(
            obs=obs,
            reward=np.array(reward, float),
            terminated=terminated,
            truncated=truncated & ~terminated,
            final_obs=final_obs,
            task_reward=inner.raw_reward,
        )

    def _flatten_batch(self, obs: object) -> Floats:
        return self._flatten(iterate(self._wrapper.observation_space, obs))

    def _get_final_obs(self, inner: Step, obs: Floats, infos: Info) -> Floats:
        """Return the wrapped final observations of the agents whose episodes ended."""
        if isinstance(self._wrapper, VectorObservationWrapper):
            with _without_learning(self._wrapper):
                return self._flatten_batch(self._wrapper.observations(inner.final_obs.copy()))[inner.done]
        raw = inner.final_obs[inner.done]
        final_obs = np.stack(infos["final_obs"][inner.done]) if "final_obs" in infos else raw
        # If the wrapper changed obs but not final_obs, the previous observation is the best approximation.
        is_unchanged = np.array_equal(final_obs, raw) and not np.array_equal(obs, inner.obs)
        return self._obs[inner.done] if is_unchanged else final_obs

    def close(self) -> None:
        self._wrapper.close()
        super().close()


@contextlib.contextmanager
def _without_learning(wrapper: Any) -> Iterator[None]:
    """Pause the updates of Gymnasium's normalizer, which has already counted this step."""
    was_learning = getattr(wrapper, "update_running_mean", False)
    if was_learning:
        wrapper.update_running_mean = False
    yield
    if was_learning:
        wrapper.update_running_mean = True


def wrap_scene(scene: Scene, factories: Sequence[Factory]) -> Scene:
    """Return ``scene`` under the given wrappers, innermost first. Close it if one is rejected."""
    if not scene.gym_wrappers():
        scene = RawRecorder(scene)
    try:
        for factory in factories:
            scene = VectorWrapped(scene, factory) if is_vector(factory) else PerAgentWrapped(scene, factory)
    except BaseException:
        scene.close()
        raise
    return scene


def make_gym_scene(
    env_id: str, num_agents: int, factories: Sequence[Factory], kwargs: Info, workers: int = 1
) -> tuple[Scene, Sequence[Factory]]:
    """Create parallel Gymnasium envs, each under the wrappers that precede the first vector wrapper.

    :return: the scene, and the remaining wrappers, for ``wrap_scene``
    """
    per_env = list(takewhile(lambda factory: not is_vector(factory), factories))
    make = partial(_make_envs, env_id, per_env, kwargs)
    if workers == 1:
        return make(num_agents), factories[len(per_env) :]
    from .workers import GymWorkers

    return GymWorkers(make, env_id, num_agents, workers), factories[len(per_env) :]


def _make_envs(env_id: str, factories: Sequence[Factory], kwargs: Info, count: int) -> GymScene:
    if factories:
        return WrappedGymScene(env_id, count, factories, **kwargs)
    return GymScene(env_id, count, **kwargs)
