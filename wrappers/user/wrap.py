"""This module chooses how each wrapper is put on."""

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
from ..gym.contract import Contract, GymEnv
from ..gym.scene import GymScene
from ..gymnasium_env import SceneVectorEnv
from ..scene import Scene
from ..spec import AgentSpec
from ..step import Array, Flags, Floats, Info, State, Step
from .base import Factory, RawRecorder, RawView, Shaped, apply, class_of, is_vector, name_of

# MERGED: This module puts any wrappers around each copy of a Gymnasium task.


class _Tally(gymnasium.Wrapper[Any, Any, Any, Any]):
    """This follows the task beneath the wrappers, however many of its steps they take for one."""

    total = 0.0
    """This sums the rewards since the last ``take``."""
    life_return = 0.0
    is_vector = False
    """Whether the rewards are vectors, as in MO-Gymnasium. The score is then what the wrappers give."""
    obs: object = None
    action: object = None
    steps = 0
    """It has taken so many since the last ``take``."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        obs, info = self.env.reset(seed=seed, options=options)
        self.obs = copy.deepcopy(obs)  # A wrapper may write into its observation.
        self.life_return = 0.0
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.obs = copy.deepcopy(obs)
        self.action = action
        self.steps += 1
        self.is_vector = not isinstance(reward, float)  # The contract has made a single number a float.
        number = float(np.asarray(reward).sum() if self.is_vector else reward)
        self.total += number
        self.life_return += number
        return obs, reward, terminated, truncated, info

    def outcome(self) -> Array:
        return np.append(np.asarray(flatten(self.observation_space, self.obs), float), self.life_return)

    def take(self) -> float:
        total = self.total
        self.total = 0.0
        self.steps = 0
        return total


class WrappedGymScene(GymScene):
    def __init__(self, env_id: str, num_agents: int, factories: Sequence[Factory], /, **kwargs: Any) -> None:
        self._factories = factories
        self._is_in_step = True
        self._tallies: list[_Tally] = []
        self._layers: list[list[object]] = [[] for _ in factories]
        super().__init__(env_id, num_agents, **kwargs)

    def _make(self, env_id: str, kwargs: Info) -> GymEnv:
        self._tallies.append(_Tally(super()._make(env_id, kwargs)))
        env: GymEnv = self._tallies[-1]
        env.set_wrapper_attr("passes_vectors", True)
        for factory, layer in zip(self._factories, self._layers, strict=True):
            wrapped = apply(factory, env)
            if not isinstance(wrapped, gymnasium.Env):
                raise SceneError(
                    f"The wrapper {name_of(factory)} gives no Gymnasium env, but {wrapped!r:.60}."
                )
            layer.append(wrapped)
            env = wrapped
        return Contract(env, f"The wrapper {name_of(self._factories[-1])}")

    def _act(self, agent: int, ours: Array, theirs: Array) -> tuple[float, bool, bool, Info]:
        outcome = super()._act(agent, ours, theirs)
        self._is_in_step &= self._tallies[agent].steps == 1
        total = self._tallies[agent].take()
        self._earned[agent] = outcome[0] if self._tallies[agent].is_vector else total
        return outcome

    def advance(self, actions: Floats) -> Step:
        self._earned = np.zeros(self.num_agents)
        return super().advance(actions)._replace(task_reward=self._earned)

    def _outcomes(self) -> list[Array]:
        return [tally.outcome() for tally in self._tallies] if self.raw_view() else super()._outcomes()

    def set_state(self, state: State) -> None:
        self._earned = np.zeros(self.num_agents)
        super().set_state(state)

    def raw_view(self) -> RawView | None:
        tally = self._tallies[0]
        try:
            spec = AgentSpec(tally.observation_space, tally.action_space, masked=self.agent_spec.masked)
        except SceneError:
            return None
        action = np.zeros(spec.action_size) if tally.action is None else np.asarray(tally.action)
        return RawView(
            spec, spec.vector(tally.obs), spec.to_flat_actions(action[None]).ravel(), self._is_in_step
        )

    def gym_wrappers(self) -> list[Sequence[object]]:
        return list(self._layers)


# MERGED: This module gives each agent of a scene its own observation, reward or action wrapper.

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
    state_fields = ("scene", "_rng")

    def __init__(self, scene: Scene, factory: Factory) -> None:
        self._agents = [_Agent(scene) for _ in range(scene.num_agents)]
        self._wrappers = [_wrap(factory, agent) for agent in self._agents]
        first = self._wrappers[0]
        super().__init__(scene, self._wrappers, first.observation_space, first.action_space)

    def begin(self, seed: int | None = None, agents: Flags | None = None) -> Step:
        step = self.scene.begin(seed)  # A wrapped scene resets all its agents or none.
        seeds = [None if seed is None else seed + agent for agent in range(self.num_agents)]
        obs = self._observations([self._begin(agent, step.obs, seed) for agent, seed in enumerate(seeds)])
        return step._replace(obs=obs, final_obs=obs)

    def step(self, actions: Floats) -> Step:
        actions = self.agent_spec.to_env_actions(self._clip(actions))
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

    @property
    def _rng(self) -> list[State]:
        return [dict(agent.np_random.bit_generator.state) for agent in self._agents]

    @_rng.setter
    def _rng(self, states: list[State]) -> None:
        for agent, state in zip(self._agents, states, strict=True):
            agent.np_random.bit_generator.state = state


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


# MERGED: This module puts a Gymnasium vector wrapper around a whole scene.


class _Source(SceneVectorEnv):
    """This remembers the scene's step. The scene is not its to close."""

    @property
    def latest(self) -> Step:
        assert self._latest
        return self._latest

    def step(self, actions: Floats) -> tuple[Floats, Floats, Flags, Flags, Info]:
        obs, reward, terminated, truncated, infos = super().step(actions)
        # A wrapper may write into them.
        return obs, reward.copy(), terminated.copy(), truncated.copy(), infos

    def close_extras(self, **kwargs: object) -> None:
        pass


class VectorWrapped(Shaped):
    state_fields = ("scene", "_obs")

    def __init__(self, scene: Scene, factory: Factory) -> None:
        self._source = _Source(scene)
        if issubclass(class_of(factory) or object, VectorObservationWrapper):
            # These refuse SAME_STEP only because they would miss the final observations, which we pass them.
            self._source.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP
        wrapper = apply(factory, self._source)
        assert isinstance(wrapper, VectorWrapper)
        self._wrapper = wrapper
        super().__init__(scene, [wrapper], wrapper.single_observation_space, wrapper.single_action_space)
        self._obs: Floats = np.zeros((self.num_agents, *self.observation_space.shape), np.float32)

    def begin(self, seed: int | None = None, agents: Flags | None = None) -> Step:
        self._obs = self._batch(self._wrapper.reset(seed=seed)[0])
        return self._source.latest._replace(obs=self._obs, final_obs=self._obs)

    def step(self, actions: Floats) -> Step:
        obs, reward, terminated, truncated, infos = self._wrapper.step(
            self.agent_spec.to_env_actions(self._clip(actions))
        )
        inner = self._source.latest
        if not np.array_equal(terminated | truncated, inner.done):
            raise SceneError(
                f"The wrapper {type(self._wrapper).__name__} changes when lives end, and so the scores. "
                "Use env.max_episode_steps for shorter lives."
            )
        obs = self._batch(obs)
        final_obs = obs.copy()
        if inner.done.any():
            final_obs[inner.done] = self._final_observations(inner, obs, infos)
        self._obs = obs
        return inner._replace(
            obs=obs,
            reward=np.array(reward, float),
            terminated=terminated,
            truncated=truncated & ~terminated,
            final_obs=final_obs,
            task_reward=inner.own_reward,
        )

    def _batch(self, obs: object) -> Floats:
        return self._observations(iterate(self._wrapper.observation_space, obs))

    def _final_observations(self, inner: Step, obs: Floats, infos: Info) -> Floats:
        if isinstance(self._wrapper, VectorObservationWrapper):
            with _without_learning(self._wrapper):
                return self._batch(self._wrapper.observations(inner.final_obs.copy()))[inner.done]
        given = (
            np.stack(infos["final_obs"][inner.done]) if "final_obs" in infos else inner.final_obs[inner.done]
        )
        overlooked = np.array_equal(given, inner.final_obs[inner.done]) and not np.array_equal(obs, inner.obs)
        return self._obs[inner.done] if overlooked else given  # Then the one before is the nearest.

    def close(self) -> None:
        self._wrapper.close()
        super().close()


@contextlib.contextmanager
def _without_learning(wrapper: Any) -> Iterator[None]:
    """Gymnasium's normaliser has counted this step already."""
    was_learning = getattr(wrapper, "update_running_mean", False)
    if was_learning:
        wrapper.update_running_mean = False
    yield
    if was_learning:
        wrapper.update_running_mean = True


# MERGED: This module chooses how each wrapper is put on.


def wrap_scene(scene: Scene, factories: Sequence[Factory]) -> Scene:
    """Return ``scene`` under these wrappers, the first of them innermost.

    If one is refused, the scene is closed.
    """
    if not scene.gym_wrappers():
        scene = RawRecorder(scene)
    try:
        for factory in factories:
            scene = VectorWrapped(scene, factory) if is_vector(factory) else PerAgent(scene, factory)
    except BaseException:
        scene.close()
        raise
    return scene


def make_gym_scene(
    env_id: str, num_agents: int, factories: Sequence[Factory], kwargs: Info, workers: int = 1
) -> tuple[Scene, Sequence[Factory]]:
    """Return copies of a task, each under the wrappers before the first vector wrapper; and the others."""
    own = list(takewhile(lambda factory: not is_vector(factory), factories))
    make = partial(_copies, env_id, own, kwargs)
    if workers == 1:
        return make(num_agents), factories[len(own) :]
    from .workers import GymWorkers

    return GymWorkers(make, env_id, num_agents, workers), factories[len(own) :]


def _copies(env_id: str, factories: Sequence[Factory], kwargs: Info, count: int) -> GymScene:
    return (
        WrappedGymScene(env_id, count, factories, **kwargs)
        if factories
        else GymScene(env_id, count, **kwargs)
    )
